//! Creating an account's built-in workflows and playbooks, and upgrading them.

use beckon_domain::config::defaults::{
    DEFAULTS_VERSION, build_default_playbooks, build_default_workflows, list_workflow_upgrades,
};
use beckon_domain::util::time::MINUTE;
use beckon_sources::signature::sha256_hex;

use super::ResourceService;
use crate::Result;
use crate::caller::Caller;
use crate::config::ConfigChange;
use crate::maintenance::garbage_collection;

impl ResourceService {
    /// Creates or upgrades the built-in resources, and schedules garbage collection. It runs when the API starts and
    /// after a restore, since no other function may write resources.
    pub async fn seed_defaults(&self) -> Result<()> {
        let head = self.db.get_config_head().await?;
        // An account with existing data may already have garbage, so its first pass starts soon.
        let first_pass_delay = if head.version > 0 { MINUTE } else { garbage_collection::PASS_INTERVAL };
        garbage_collection::ensure_pass_is_scheduled(&self.db, first_pass_delay).await?;
        // The API must start during a restore, so that the restore can be finished.
        if head.restoring.is_some() || head.defaults_version >= Some(DEFAULTS_VERSION) {
            return Ok(());
        }
        self.config
            .change_config(&Caller::system(), |change| {
                stage_defaults(change);
                Ok(())
            })
            .await
    }
}

fn stage_defaults(change: &mut ConfigChange<'_, '_>) {
    let stored_version = change.defaults_version.unwrap_or(0);
    if change.is_first() {
        for (name, workflow) in build_default_workflows() {
            change.save_builtin(name, workflow);
        }
        for (name, playbook) in build_default_playbooks() {
            change.save_builtin(name, playbook);
        }
    } else {
        for (name, workflow) in list_workflow_upgrades(change.config, stored_version, sha256_hex) {
            change.save_builtin(name, workflow);
        }
    }
    change.defaults_version = Some(stored_version.max(DEFAULTS_VERSION));
}
