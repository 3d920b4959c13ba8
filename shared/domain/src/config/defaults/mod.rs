//! The built-in workflows and playbooks. Once saved, they are ordinary resources that admins can edit or delete.

mod upgrade;

pub use upgrade::list_workflow_upgrades;

use super::resources::{Playbook, PlaybookStep, Workflow};

/// The version of the built-in workflows. To change a prompt or add a workflow, increment it, and add an entry to
/// `upgrade::CHANGES`.
pub const DEFAULTS_VERSION: u32 = 1;

/// The workflow of the final job of a run that has `validate`.
pub const VALIDATION_WORKFLOW: &str = "validate-resolution";
/// The follow-up for a pull request whose checks have failed.
pub const FIX_CHECKS_WORKFLOW: &str = "fix-checks";
/// The follow-up for a pull request whose review requests changes.
pub const ADDRESS_REVIEW_WORKFLOW: &str = "address-review";
/// The follow-up for a pull request that conflicts with its base branch.
pub const RESOLVE_CONFLICTS_WORKFLOW: &str = "resolve-conflicts";

pub fn build_default_workflows() -> Vec<(&'static str, Workflow)> {
    let engineer = Some("engineer");
    // A workflow without a role inherits the role of the work that precedes it.
    let definitions = [
        ("reproduce-bug", "Reproduce", engineer, include_str!("prompts/reproduce-bug.txt")),
        ("fix-bug", "Fix", engineer, include_str!("prompts/fix-bug.txt")),
        ("plan-feature", "Plan", engineer, include_str!("prompts/plan-feature.txt")),
        ("implement-feature", "Implement", engineer, include_str!("prompts/implement-feature.txt")),
        ("review-change", "Review", engineer, include_str!("prompts/review-change.txt")),
        ("patch-production", "Patch", engineer, include_str!("prompts/patch-production.txt")),
        (VALIDATION_WORKFLOW, "Validate", None, include_str!("prompts/validate-resolution.txt")),
        (FIX_CHECKS_WORKFLOW, "Fix checks", None, include_str!("prompts/fix-checks.txt")),
        (ADDRESS_REVIEW_WORKFLOW, "Address review", None, include_str!("prompts/address-review.txt")),
        (RESOLVE_CONFLICTS_WORKFLOW, "Resolve conflicts", None, include_str!("prompts/resolve-conflicts.txt")),
    ];
    let build_workflow = |(name, title, role, prompt): (&'static str, &str, Option<&str>, &str)| {
        let workflow = Workflow {
            title: Some(title.to_owned()),
            role: role.map(str::to_owned),
            prompt: prompt.trim_end().to_owned(),
            ..Workflow::default()
        };
        (name, workflow)
    };
    definitions.map(build_workflow).into()
}

pub fn build_default_playbooks() -> Vec<(&'static str, Playbook)> {
    let playbook = |title: &str, description: &str, workflows: &[&str], rework_index: usize| {
        let step = |(index, name): (usize, &&str)| PlaybookStep {
            workflow: Some((*name).into()),
            rework: index == rework_index,
            ..PlaybookStep::default()
        };
        let steps = workflows.iter().enumerate().map(step).collect();
        Playbook { title: Some(title.to_owned()), description: Some(description.to_owned()), steps }
    };
    let bug = ["reproduce-bug", "fix-bug", "review-change"];
    let feature = ["plan-feature", "implement-feature", "review-change"];
    vec![
        ("bug-fix", playbook("Bug Fix", "Reproduce a bug, fix it with a test, and review the fix.", &bug, 1)),
        (
            "feature-implementation",
            playbook("Feature Implementation", "Plan, build and review a feature.", &feature, 1),
        ),
        ("hotfix", playbook("Hotfix", "Stop an urgent fault with the smallest safe change.", &["patch-production"], 0)),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::resources::{Playbook, Workflow};
    use crate::test_support::{build_config, put_resource};

    #[test]
    fn default_resources_and_routing_pass_validation() {
        let mut config = build_config();
        super::build_default_workflows()
            .into_iter()
            .for_each(|(name, spec)| put_resource::<Workflow>(&mut config, name, json!(spec)));
        super::build_default_playbooks()
            .into_iter()
            .for_each(|(name, spec)| put_resource::<Playbook>(&mut config, name, json!(spec)));
        assert_eq!(config.settings.validate(&config), Ok(()));
    }
}
