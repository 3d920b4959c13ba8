//! Staging a resource's creation, update or deletion, with its revision and audit log entry.

use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::tokens::Scope;
use beckon_domain::config::pause::{Pause, PauseCause};
use beckon_domain::config::resources::{Resource, ResourceKind, Saved, validate_name};
use beckon_domain::config::revision::{Revision, diff_values};
use beckon_domain::job::concurrency::ConcurrencyScope;
use beckon_domain::util::text;

use super::{Precondition, ResourceHooks};
use crate::config::ConfigChange;
use crate::outbox::EffectKind;
use crate::storage::records::RevisionRecord;
use crate::storage::{Record, keys};
use crate::{Error, Result};

impl ConfigChange<'_, '_> {
    /// Validates and saves `spec`, unless it equals the saved definition. A save never starts work. `restored_version`
    /// is set for a rollback.
    pub(crate) fn save<T: ResourceHooks>(
        &mut self,
        name: &str,
        spec: &T,
        precondition: Precondition,
        restored_version: Option<u64>,
    ) -> Result<Arc<Saved<T>>> {
        validate_name("name", name)?;
        let previous = T::get_map(self.config).get(name);
        if let Some(previous) = previous {
            self.require_ownership(previous)?;
        }
        precondition.check(T::KIND.singular_name(), name, previous.map(|previous| previous.version))?;
        spec.validate(name, self.config)?;
        if let Some(unchanged) = previous.filter(|previous| previous.spec == *spec) {
            return Ok(unchanged.clone());
        }
        let previous = previous.map(Arc::as_ref);
        let owner = (self.caller.scope == Scope::App).then(|| self.caller.name.clone());
        let saved = Saved { owner, ..Saved::next_version(name, previous, spec.clone(), self.txn.now) };
        self.write_revision(previous, &saved, restored_version);
        Ok(Arc::new(saved))
    }

    /// Saves a resource that Beckon defines, without validation. It replaces any resource called `name`.
    pub(crate) fn save_builtin<T: ResourceHooks>(&mut self, name: &str, spec: T) {
        let previous = T::get_map(self.config).get(name).map(Arc::as_ref);
        self.write_revision(previous, &Saved::next_version(name, previous, spec, self.txn.now), None);
    }

    pub(super) fn delete_resource<T: ResourceHooks>(&mut self, saved: &Saved<T>) {
        self.delete(saved.key());
        self.append_audit_entry("delete", T::KIND, &saved.name, "");
        // A managed resource keeps its control. Otherwise its application could clear an admin's pause by deleting
        // the resource and saving it again.
        if saved.owner.is_none() {
            self.delete_control(T::KIND, &saved.name);
        }
        T::on_deleted(self, saved);
        self.txn.add_effect(EffectKind::PurgePartition { partition: keys::revision_partition(saved) }, Duration::ZERO);
    }

    pub(crate) fn append_audit_entry(&mut self, action: &str, kind: ResourceKind, name: &str, detail: &str) {
        self.txn.append_audit_entry(self.caller.build_audit_entry(action, kind.as_str(), name).with_detail(detail));
    }

    /// A pause by the caller, starting now.
    pub(crate) fn build_pause(&self, cause: PauseCause, reason: String) -> Pause {
        Pause { at: self.txn.now, by: self.caller.name.clone(), cause, reason }
    }

    /// For a `scope` whose capacity this change may increase.
    pub(crate) fn unblock_jobs(&mut self, scope: ConcurrencyScope) {
        self.txn.add_effect(EffectKind::unblock_jobs(scope), Duration::ZERO);
    }

    /// An application may change only the resources that it manages, and an admin only unmanaged ones.
    pub(super) fn require_ownership<T: Resource>(&self, saved: &Saved<T>) -> Result<()> {
        let is_application = self.caller.scope == Scope::App;
        let problem = match &saved.owner {
            None if !is_application => return Ok(()),
            Some(owner) if is_application && *owner == self.caller.name => return Ok(()),
            Some(owner) if !is_application => {
                let controls =
                    if T::KIND == ResourceKind::Rules { " pause, resume, trigger or budget it, or" } else { "" };
                format!("is managed by `{owner}`; an admin can only{controls} adopt it")
            }
            _ => "is not this application's; choose another name".to_owned(),
        };
        Err(Error::Forbidden(format!("{} `{}` {problem}", T::KIND.singular_name(), saved.name)))
    }

    fn write_revision<T: ResourceHooks>(
        &mut self,
        previous: Option<&Saved<T>>,
        saved: &Saved<T>,
        restored_version: Option<u64>,
    ) {
        self.put(saved);
        let definition = saved.spec.to_definition_json();
        let diff =
            previous.map(|previous| diff_values(&previous.spec.to_definition_json(), &definition)).unwrap_or_default();
        let (action, detail) = match (previous, restored_version) {
            (None, _) => ("create", String::new()),
            (_, Some(version)) => ("rollback", format!("to version {version}")),
            // A definition omits secrets, so nothing else can have changed.
            _ if diff.is_empty() => ("change", "secrets".to_owned()),
            _ => ("change", text::format_list(&diff.iter().map(|change| &change.field).collect::<Vec<_>>())),
        };
        if !self.is_first() {
            self.append_audit_entry(action, T::KIND, &saved.name, &detail);
        }
        let revision = Revision {
            version: saved.version,
            at: self.txn.now,
            author: self.caller.name.clone(),
            restores: restored_version,
            diff,
            definition,
        };
        self.txn.put(&RevisionRecord { partition: keys::revision_partition(saved), revision });
        if previous.is_none() && saved.owner.is_none() {
            self.delete_control(T::KIND, &saved.name);
        }
        T::on_saved(self, previous, saved);
    }

    fn delete_control(&mut self, kind: ResourceKind, name: &str) {
        let control = self.config.get_control(kind, name);
        if self.config.controls.contains_key(&control.resource_path) {
            self.delete(control.key());
            if kind == ResourceKind::Rules && self.config.is_self_paused(name) {
                self.unblock_jobs(ConcurrencyScope::Stopped(name.to_owned()));
            }
        }
    }
}
