//! Which built-in workflows to save when an account has an earlier version of them.

use super::{ADDRESS_REVIEW_WORKFLOW, FIX_CHECKS_WORKFLOW, RESOLVE_CONFLICTS_WORKFLOW, build_default_workflows};
use crate::config::Config;
use crate::config::resources::Workflow;

/// A change to one built-in workflow.
struct Change {
    /// The [`super::DEFAULTS_VERSION`] that made the change.
    version: u32,
    workflow: &'static str,
    /// The SHA-256 of the prompt that was replaced. `None` if the workflow was added.
    previous_prompt_hash: Option<&'static str>,
}

impl Change {
    const fn add_workflow(version: u32, workflow: &'static str) -> Self {
        Self { version, workflow, previous_prompt_hash: None }
    }

    const fn replace_prompt(version: u32, workflow: &'static str, previous_prompt_hash: &'static str) -> Self {
        Self { version, workflow, previous_prompt_hash: Some(previous_prompt_hash) }
    }
}

const CHANGES: &[Change] = &[
    Change::add_workflow(1, FIX_CHECKS_WORKFLOW),
    Change::add_workflow(1, ADDRESS_REVIEW_WORKFLOW),
    Change::add_workflow(1, RESOLVE_CONFLICTS_WORKFLOW),
    Change::replace_prompt(1, "reproduce-bug", "f89876e2b934ef5d28d40671df43fbb5e4f3b6bc145b8a12f74743f2bdd3523e"),
    Change::replace_prompt(1, "fix-bug", "9fc7878f7b5c43eac183188e9509be52c3a29d1782f78ab1621dc100a601d305"),
    Change::replace_prompt(1, "plan-feature", "2e85d115cf9c71c995f610421d160ff47f1c90a4a2bcd0111b5ba9a6eee5e10f"),
    Change::replace_prompt(1, "implement-feature", "f0fbbf334d404a32ce94519828928ccb7543b8747978e04901496647add6fea5"),
    Change::replace_prompt(1, "review-change", "061571a9160736ba81b636ea81c36e654f37cdde4cadad6426fc32f3b30354a5"),
    Change::replace_prompt(1, "patch-production", "7a4f5fca6772bc1147a21cfe04e833dc5b9c5849be35e42c295ff9a10de03504"),
    Change::replace_prompt(
        1,
        "validate-resolution",
        "9dd3595a3a16a7528be440e31044bd1378c6723865f5a8720d06e366275bd16b",
    ),
];

/// The built-in workflows to save in an account whose defaults are at `stored_version`: those added since, unless the
/// name is in use, and those changed since, unless the account has edited or deleted them.
pub fn list_workflow_upgrades(
    config: &Config,
    stored_version: u32,
    sha256_hex: impl Fn(&[u8]) -> String,
) -> Vec<(&'static str, Workflow)> {
    let needs_upgrade = |(name, current): &(&str, Workflow)| {
        let mut changes = CHANGES.iter().filter(|change| change.version > stored_version && change.workflow == *name);
        let Some(saved) = config.workflows.get(*name) else {
            return changes.any(|change| change.previous_prompt_hash.is_none());
        };
        let prompt_hash = sha256_hex(saved.spec.prompt.as_bytes());
        saved.owner.is_none()
            && saved.spec == Workflow { prompt: saved.spec.prompt.clone(), ..current.clone() }
            && changes.any(|change| change.previous_prompt_hash == Some(&prompt_hash))
    };
    build_default_workflows().into_iter().filter(needs_upgrade).collect()
}
