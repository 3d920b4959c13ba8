//! Records of the configuration: its head item, resources, credential checks and the audit log.

use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::config::pause::{PauseHistory, ResourceControl};
use beckon_domain::config::resources::{CredentialCheck, Resource, Saved, Settings};
use beckon_domain::config::revision::AuditLogRow;
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};

use crate::ports::{Index, Key};
use crate::storage::{Partition, Record, Retention, keys};
use crate::{Error, Result};

const AUDIT_LOG_TTL: Duration = days(400);
/// How many versions a process can be behind and still reload only the changed items.
const MAX_RECENT_CHANGES: usize = 32;

/// The item that every configuration change rewrites.
#[derive(Default, Serialize, Deserialize)]
pub struct ConfigHead {
    pub version: u64,
    pub settings: Settings,
    pub pauses: PauseHistory,
    /// The keys that each of the latest versions changed, oldest first.
    #[serde(rename = "recent")]
    pub recent_changes: Vec<Vec<Key>>,
    /// The name of the backup that is being restored. The configuration cannot be loaded while this is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restoring: Option<String>,
    /// The `DEFAULTS_VERSION` that the built-in workflows were last created at or upgraded to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defaults_version: Option<u32>,
}

impl ConfigHead {
    pub fn require_not_restoring(&self) -> Result<()> {
        match self.restoring {
            Some(_) => Err(Error::NotReady("a restore has not finished; wait for it, or run `beckon restore` again")),
            None => Ok(()),
        }
    }

    pub fn add_version(&mut self, changed_keys: Vec<Key>) {
        self.version += 1;
        self.recent_changes.push(changed_keys);
        self.recent_changes.drain(..self.recent_changes.len().saturating_sub(MAX_RECENT_CHANGES));
    }

    /// The keys changed since `version`. `None` if `recent_changes` does not cover that version.
    pub fn list_changes_since(&self, version: u64) -> Option<Vec<Key>> {
        let version_count = usize::try_from(self.version.checked_sub(version)?).ok()?;
        let first_index = self.recent_changes.len().checked_sub(version_count)?;
        Some(self.recent_changes[first_index..].concat())
    }

    /// Takes the settings of `restored`, except that a `public_url` set in this account stays. The new version has no
    /// recent changes, so every process reloads the full configuration.
    pub fn merge_restored(&mut self, mut restored: Self) {
        restored.settings.public_url = self.settings.public_url.take().or(restored.settings.public_url);
        *self = Self {
            version: self.version.max(restored.version) + 1,
            recent_changes: Vec::new(),
            restoring: self.restoring.take(),
            ..restored
        };
    }
}

impl Record for ConfigHead {
    fn key(&self) -> Key {
        keys::config_head_key()
    }
}

impl<T: Resource> Record for Saved<T> {
    fn key(&self) -> Key {
        keys::resource_key(T::KIND, &self.name)
    }
}

impl Record for CredentialCheck {
    fn key(&self) -> Key {
        Key::new(Partition::Verification, &self.connection)
    }
}

impl Record for ResourceControl {
    fn key(&self) -> Key {
        Key::new(Partition::Control, &self.resource_path)
    }
}

impl Record for AuditLogRow {
    fn key(&self) -> Key {
        Key::new(Partition::Audit, &self.id)
    }

    /// The audit log reuses the state index for the actor and the rule index for the target.
    fn index_entries(&self) -> Vec<(Index, Key)> {
        let values = [(Index::State, Some(&*self.entry.who)), (Index::Rule, Some(&*self.entry.target))];
        keys::build_index_entries(&self.key(), values)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.at + AUDIT_LOG_TTL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_changes_since_covers_only_recent_versions() {
        let mut head = ConfigHead::default();
        let build_key = |version: u64| Key::new(Partition::Rules, version.to_string());
        for version in 1..=40 {
            head.add_version(vec![build_key(version)]);
        }
        assert_eq!(head.list_changes_since(38), Some(vec![build_key(39), build_key(40)]));
        assert_eq!(head.list_changes_since(8).map(|keys| keys.len()), Some(MAX_RECENT_CHANGES));
        assert_eq!(head.list_changes_since(7), None);
        assert_eq!(head.list_changes_since(41), None);
    }
}
