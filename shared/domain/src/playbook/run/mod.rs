//! Runs: the step-by-step execution of one playbook on one ticket.

mod review;
mod step;
mod transitions;

use serde::{Deserialize, Serialize};

pub use self::review::TicketClosure;
pub use self::step::{Attempt, RunStep};
use super::assignment::Assignment;
use crate::Time;
use crate::config::Config;
use crate::config::resources::{Playbook, Saved};
use crate::id::{JobId, PullRequestId, RunId, TaskId};
use crate::states::TaskState;
pub use crate::states::{RunOutcome, RunState};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    pub state: RunState,
    pub outcome: Option<RunOutcome>,
    #[serde(rename = "why")]
    pub reason: String,
}

impl RunResult {
    /// Whether the ticket needs no more work, so that the tasks which it blocks can start.
    pub fn resolves_ticket(&self) -> bool {
        matches!(self.outcome, Some(RunOutcome::Resolved | RunOutcome::NoAction))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunPhase {
    #[default]
    Steps,
    /// Its steps are over, and a job of its own publishes their commits.
    Publishing,
    /// Its commits are published, and it waits for them to be merged.
    InReview,
}

/// Why a run is waiting for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    /// A `wait` step of the playbook.
    Person { request: String, until: Time },
    /// Waiting for an answer. The timeout is `QuestionAnswer::until` on the job.
    Answer { question: String },
    /// Waiting for a review. The timeout is `Review::until` on the job.
    Review,
    /// The step could not be completed, for a reason other than the agent's verdict.
    Halt { cause: String, until: Time },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub task: Option<TaskId>,
    pub assignment: Assignment,
    pub playbook: String,
    pub title: String,
    /// A copy of the playbook's steps from when the run was created.
    pub steps: Vec<RunStep>,
    /// The index of the current step.
    #[serde(rename = "at")]
    pub step_index: usize,
    /// The current step's job, until it reaches a terminal state.
    pub job: Option<JobId>,
    pub attempts: Vec<Attempt>,
    pub reworks: u32,
    /// The total cost of its attempts, in US dollars.
    #[serde(default)]
    pub cost: f64,
    /// An admin paused it.
    pub paused: bool,
    pub wait: Option<WaitReason>,
    /// The number of pauses and halts, by which a report detects that its halt is no longer the current one.
    #[serde(rename = "halts")]
    pub halt_count: u32,
    /// The number of changes. It orders the run's reports independently of the clocks of the processes that enqueue
    /// them.
    pub revision: u32,
    /// It holds one of its workspace's run permits.
    #[serde(rename = "slot")]
    pub has_permit: bool,
    /// At least one of its jobs has started.
    #[serde(rename = "worked")]
    pub has_started_job: bool,
    #[serde(rename = "ending")]
    pub result: Option<RunResult>,
    /// It was cancelled because its ticket was closed.
    #[serde(rename = "lapsed")]
    pub cancelled_by_ticket_close: bool,
    /// Its ticket was closed while it was running, and it continued.
    pub outlives_ticket: bool,
    /// One for each repository that it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pull_requests: Vec<PullRequestId>,
    #[serde(default, skip_serializing_if = "crate::config::resources::is_default")]
    pub phase: RunPhase,
    /// A step has proposed a pull request, and left its publishing to the end of the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_proposal: bool,
    /// The last job that was not a step: the one that publishes, or a follow-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_extra_job: Option<JobId>,
    /// The job whose failed push halted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_push: Option<JobId>,
    /// The URLs of the pull requests that it pushed to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pull_request_urls: Vec<String>,
    /// Names the branches that it published without a pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch_note: Option<String>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

impl Run {
    pub fn new(id: RunId, playbook: &Saved<Playbook>, assignment: Assignment, config: &Config, now: Time) -> Self {
        let mut run = Self {
            id,
            task: None,
            playbook: playbook.name.clone(),
            title: playbook.spec.title.clone().unwrap_or_else(|| playbook.name.clone()),
            steps: step::plan_steps(&playbook.spec, &assignment, config),
            assignment,
            step_index: 0,
            job: None,
            attempts: Vec::new(),
            reworks: 0,
            cost: 0.0,
            paused: false,
            wait: None,
            halt_count: 0,
            revision: 0,
            has_permit: false,
            has_started_job: false,
            result: None,
            cancelled_by_ticket_close: false,
            outlives_ticket: false,
            pull_requests: Vec::new(),
            phase: RunPhase::Steps,
            has_proposal: false,
            last_extra_job: None,
            failed_push: None,
            pull_request_urls: Vec::new(),
            branch_note: None,
            created_at: now,
            started_at: None,
            finished_at: None,
        };
        run.enter_step(0, &config.settings, now);
        run
    }

    pub fn state(&self) -> RunState {
        match &self.result {
            Some(result) => result.state,
            None if self.phase == RunPhase::InReview && !self.paused => RunState::InReview,
            None if self.is_runnable() && self.has_permit => RunState::Running,
            None => RunState::Paused,
        }
    }

    pub fn get_task_state(&self) -> TaskState {
        match self.state() {
            RunState::Running => TaskState::Running,
            RunState::Paused => TaskState::Paused,
            RunState::InReview => TaskState::InReview,
            RunState::Cancelled => TaskState::Cancelled,
            _ if self.result.as_ref().is_some_and(RunResult::resolves_ticket) => TaskState::Done,
            _ => TaskState::Failed,
        }
    }

    /// Whether it can execute as soon as it has a run permit. A run that is in review needs none.
    pub fn is_runnable(&self) -> bool {
        self.result.is_none() && !self.paused && self.wait.is_none() && self.phase != RunPhase::InReview
    }

    pub fn is_waiting_for_permit(&self) -> bool {
        self.is_runnable() && !self.has_permit
    }

    pub fn is_halted(&self) -> bool {
        self.result.is_none() && (self.paused || matches!(self.wait, Some(WaitReason::Halt { .. })))
    }

    /// When the wait for a person expires.
    pub fn get_deadline(&self) -> Option<Time> {
        match self.wait {
            Some(WaitReason::Person { until, .. } | WaitReason::Halt { until, .. }) if !self.paused => Some(until),
            _ => None,
        }
    }

    /// Why the run is paused or in review, or `None` if it is neither.
    pub fn describe_wait(&self) -> Option<String> {
        Some(match &self.wait {
            _ if !matches!(self.state(), RunState::Paused | RunState::InReview) => return None,
            _ if self.paused => "An admin paused it.".to_owned(),
            Some(WaitReason::Person { request, .. }) => format!("Waiting for a person: {request}"),
            Some(WaitReason::Answer { question }) => format!("Job {} asks: {question}", self.job.unwrap_or_default()),
            Some(WaitReason::Review) => format!("The output of job {} needs a review.", self.job.unwrap_or_default()),
            Some(WaitReason::Halt { cause, .. }) => cause.clone(),
            None if self.phase == RunPhase::InReview => self.describe_review(),
            None => format!("Waiting for a run permit in workspace {}.", self.assignment.workspace.as_deref()?),
        })
    }
}

#[cfg(test)]
mod tests;
