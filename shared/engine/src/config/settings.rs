//! Updating the account's settings.

use std::time::Duration;

use beckon_domain::config::resources::Settings;
use beckon_domain::config::revision::{AuditEntry, diff_values};
use beckon_domain::job::concurrency::ConcurrencyScope;
use serde_json::{Value, json};

use super::ConfigService;
use crate::Result;
use crate::caller::Caller;
use crate::outbox::EffectKind;

impl ConfigService {
    pub async fn patch_settings(&self, caller: &Caller, patch: Value) -> Result<Settings> {
        self.change_config(caller, |change| {
            let previous = &change.config.settings;
            let mut updated = change.config.clone();
            updated.settings = previous.apply_patch(patch.clone())?;
            updated.settings.validate(&updated)?;
            let settings = updated.settings;

            let changes: Vec<_> = diff_values(&json!(previous), &json!(settings))
                .iter()
                .map(|field| format!("{}: {} → {}", field.field, field.before, field.after))
                .collect();
            if !changes.is_empty() {
                let entry = AuditEntry::new(&caller.name, "change", "settings").with_detail(&changes.join(", "));
                change.txn.append_audit_entry(entry);
            }
            if previous.budget.is_some() && previous.budget != settings.budget {
                change.txn.add_effect(EffectKind::unblock_jobs(ConcurrencyScope::Budget(None)), Duration::ZERO);
            }
            if previous.max_concurrent.is_some() && previous.max_concurrent != settings.max_concurrent {
                change.txn.add_effect(EffectKind::unblock_jobs(ConcurrencyScope::Account), Duration::ZERO);
            }
            change.new_settings = Some(settings.clone());
            Ok(settings)
        })
        .await
    }
}
