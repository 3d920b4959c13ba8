//! Committing a configuration change together with a new configuration version.

use std::sync::Arc;

use beckon_domain::config::Config;
use beckon_domain::config::resources::{Resource, Saved, Settings};

use crate::caller::Caller;
use crate::ports::Key;
use crate::storage::records::ConfigHead;
use crate::storage::{Db, Record, Txn, keys};
use crate::{Error, Result};

/// Fails with [`Error::NotFound`] if `config` has no resource of type `T` with this name.
pub fn require_resource<'a, T: Resource>(config: &'a Config, name: &str) -> Result<&'a Arc<Saved<T>>> {
    config.find("", name).map_err(|error| Error::NotFound(error.problem))
}

/// A change that is being staged against `config`.
pub struct ConfigChange<'a, 'db> {
    pub config: &'a Config,
    pub txn: &'a mut Txn<'db>,
    pub caller: &'a Caller,
    changed_keys: Vec<Key>,
    pub(super) new_settings: Option<Settings>,
    /// Starts as [`ConfigHead::defaults_version`], and is stored with the change.
    pub(crate) defaults_version: Option<u32>,
}

impl ConfigChange<'_, '_> {
    /// Writes a record that is part of [`Config`].
    pub fn put<T: Record>(&mut self, record: &T) {
        self.txn.put(record);
        self.changed_keys.push(record.key());
    }

    /// Deletes a record that is part of [`Config`].
    pub fn delete(&mut self, key: Key) {
        self.txn.delete(key.clone());
        self.changed_keys.push(key);
    }

    /// Whether this is the account's first configuration change.
    pub fn is_first(&self) -> bool {
        self.config.version == 0
    }

    /// Writes the next version of `head`, unless nothing has changed.
    fn write_head(self, mut head: ConfigHead) {
        let stored_pauses = head.pauses.clone();
        head.pauses.clamp_to(self.txn.now);
        let has_changed = !self.changed_keys.is_empty()
            || self.new_settings.is_some()
            || head.pauses != stored_pauses
            || head.defaults_version != self.defaults_version;
        if has_changed {
            head.defaults_version = self.defaults_version;
            head.add_version(self.changed_keys);
            head.settings = self.new_settings.unwrap_or(head.settings);
            head.pauses.record_state(head.settings.paused, self.txn.now);
            self.txn.put(&head);
        }
    }
}

pub struct ConfigService {
    pub(crate) db: Db,
}

impl ConfigService {
    /// Returns the configuration as of this call or later.
    pub async fn load_config(&self) -> Result<Arc<Config>> {
        self.db.load_config().await
    }

    /// Changes are serialisable: `stage` sees exactly the configuration that its commit replaces.
    pub(crate) async fn change_config<R>(
        &self,
        caller: &Caller,
        stage: impl Fn(&mut ConfigChange<'_, '_>) -> Result<R>,
    ) -> Result<R> {
        let _guard = self.db.lock_config().await;
        self.db
            .transact(async |txn| {
                let config = self.db.reload_config(read_head(txn).await?).await?;
                let head = read_head(txn).await?;
                let mut change = ConfigChange {
                    config: &config,
                    txn,
                    caller,
                    changed_keys: Vec::new(),
                    new_settings: None,
                    defaults_version: head.defaults_version,
                };
                let value = stage(&mut change)?;
                change.write_head(head);
                Ok(value)
            })
            .await
    }
}

async fn read_head(txn: &mut Txn<'_>) -> Result<ConfigHead> {
    Ok(txn.get(keys::config_head_key()).await?.unwrap_or_default())
}
