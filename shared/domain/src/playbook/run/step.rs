//! A run's steps, and the job for each.

use serde::{Deserialize, Serialize};

use super::Run;
use crate::ValidationError;
use crate::config::Config;
use crate::config::defaults::VALIDATION_WORKFLOW;
use crate::config::resources::{Action, Playbook, PlaybookStep};
use crate::id::JobId;
use crate::job::{self, JobDraft, JobSpec, JobState, NamedEffortTier, PreviousResultRef, RunStepRef};
use crate::playbook::assignment::Assignment;
use crate::ticket::Ticket;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStep {
    pub title: String,
    pub spec: PlaybookStep,
    /// A failure of this step sends the run back for rework.
    pub validates: bool,
}

/// One finished execution of a step, successful or not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub step: usize,
    /// `None` for a `wait` step.
    pub job: Option<JobId>,
    pub state: JobState,
    pub note: Option<String>,
}

/// The steps of `playbook`, followed by the validation step if `assignment` asks for it.
pub fn plan_steps(playbook: &Playbook, assignment: &Assignment, config: &Config) -> Vec<RunStep> {
    let find_workflow = |step: &PlaybookStep| config.workflows.get(step.workflow.as_ref()?).map(|saved| &saved.spec);
    let find_role = |step: &PlaybookStep| step.role.clone().or_else(|| find_workflow(step)?.role.clone());
    let to_run_step = |spec: &PlaybookStep| {
        let title = find_workflow(spec).and_then(|workflow| workflow.title.clone()).or(spec.workflow.clone());
        RunStep { title: title.unwrap_or_else(|| "Wait for a person".to_owned()), spec: spec.clone(), validates: false }
    };
    let mut steps: Vec<_> = playbook.steps.iter().map(to_run_step).collect();
    if assignment.validate {
        let mut validation = PlaybookStep { workflow: Some(VALIDATION_WORKFLOW.to_owned()), ..PlaybookStep::default() };
        let last_workflow_step = playbook.steps.iter().rfind(|step| step.workflow.is_some());
        validation.role = find_role(&validation).or_else(|| find_role(last_workflow_step?));
        steps.push(RunStep { validates: true, ..to_run_step(&validation) });
    }
    steps
}

impl Run {
    /// The last attempt at each step, in chronological order.
    pub fn list_latest_attempts(&self) -> impl Iterator<Item = &Attempt> {
        let is_last = |(index, attempt): &(usize, &Attempt)| {
            self.attempts[index + 1..].iter().all(|later| later.step != attempt.step)
        };
        self.attempts.iter().enumerate().filter(is_last).map(|(_, attempt)| attempt)
    }

    fn list_previous_results(&self) -> Vec<PreviousResultRef> {
        let to_result_ref = |attempt: &Attempt| PreviousResultRef {
            title: self.steps[attempt.step].title.clone(),
            job: attempt.job,
            note: attempt.note.clone(),
        };
        self.list_latest_attempts().map(to_result_ref).collect()
    }

    /// What a follow-up on one of its pull requests takes from the run.
    pub fn to_follow_up_spec(&self, config: &Config) -> JobSpec {
        let assignment = &self.assignment;
        JobSpec {
            origin: assignment.origin.clone(),
            ticket: Some(Ticket { blockers: Vec::new(), ..assignment.ticket.clone() }),
            hint: assignment.hint.clone(),
            effort: assignment.effort.as_ref().map(|name| NamedEffortTier::resolve(name, config)),
            workspace: assignment.workspace.clone(),
            run_step: Some(self.to_final_step_ref()),
            previous_results: self.list_previous_results(),
            ..JobSpec::default()
        }
    }

    /// The job for the current step. Its workflow is read now, so an edit applies to steps that have not started.
    pub fn draft_step_job(&self, config: &Config) -> Result<JobDraft, ValidationError> {
        let assignment = &self.assignment;
        let PlaybookStep { workflow, role, inputs, .. } = self.steps[self.step_index].spec.clone();
        let action = Action {
            workflow,
            inputs,
            hint: assignment.hint.clone(),
            effort: assignment.effort.clone(),
            ..Action::default()
        };
        let mut draft = job::draft_jobs(config, &action, Some(&assignment.ticket), assignment.origin.clone(), None)?;
        let spec = &mut draft.spec;
        spec.prior_cost = self.cost;
        spec.role = role.or(spec.role.take());
        spec.previous_results = self.list_previous_results();
        spec.run_step = Some(RunStepRef {
            run: self.id,
            playbook: self.title.clone(),
            step: self.step_index + 1,
            step_count: self.steps.len(),
            follows_proposal: self.has_proposal,
        });
        spec.set_workspace(
            assignment.workspace.as_ref().and_then(|name| config.workspaces.get(name)).map(|saved| &**saved),
        );
        Ok(draft)
    }
}
