//! Status sync: the status that a ticket should have at each stage of its run.

use super::draft::{Stage, StatusChange};
use crate::config::Config;
use crate::config::resources::StatusMapping;
use crate::playbook::run::{Run, RunOutcome, RunPhase, RunResult, RunState};

/// The status for the current state of `run`, or `None` if the ticket's status should not change.
pub fn get_ticket_status(run: &Run, config: &Config) -> Option<StatusChange> {
    let workspace = run.assignment.workspace.as_ref().and_then(|name| config.workspaces.get(name));
    let StatusMapping { started, validating, in_review, resolved, stopped } =
        workspace.map(|saved| saved.spec.statuses.clone()).unwrap_or_default();
    let to_exact = |name| StatusChange { name, stage: Stage::Named };
    let with_default = |configured: Option<String>, default_name: &str, stage| {
        Some(configured.map_or_else(|| StatusChange { name: default_name.to_owned(), stage }, to_exact))
    };
    match &run.result {
        Some(RunResult { outcome: Some(RunOutcome::Resolved), .. }) => with_default(resolved, "Done", Stage::Resolved),
        Some(RunResult { state: RunState::Cancelled, .. }) if run.cancelled_by_ticket_close => None,
        Some(_) => stopped.map(to_exact),
        None if run.phase == RunPhase::InReview => with_default(in_review.or(validating), "In Review", Stage::InReview),
        None if run.steps[run.step_index].validates => with_default(validating, "In Review", Stage::Validating),
        None => {
            let step_status = run.steps[..=run.step_index].iter().rev().find_map(|step| step.spec.status.clone());
            with_default(step_status.or(started), "In Progress", Stage::Started)
        }
    }
}
