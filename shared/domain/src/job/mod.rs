//! Jobs: one workflow, executed once by one agent, under a fenced lease.

mod attempt_spend;
mod checkout;
mod commits;
mod completion_event;
pub mod concurrency;
mod execution_plan;
mod lease;
pub mod prompt;
mod publish_job;
mod publishing;
mod result;
mod review;
mod spec;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::attempt_spend::{AttemptSpend, SpendSource};
pub use self::checkout::PlannedRepository;
pub use self::commits::{Commits, RunnerObservations, find_latest_commits};
use self::concurrency::ConcurrencyScope;
pub use self::execution_plan::{ExecutionPlan, JobRepository};
pub use self::lease::Fence;
pub use self::result::{JobResult, ThreadReply, Verdict};
pub use self::review::{Review, ReviewState};
pub use self::spec::{FollowUpTarget, JobDraft, JobSpec, NamedEffortTier, PreviousResultRef, RunStepRef, draft_jobs};
use crate::Time;
use crate::id::{JobId, PullRequestId};
pub use crate::output::{Output, OutputKind};
use crate::spend::add_costs;
pub use crate::states::JobState;
use crate::ticket::Ticket;

/// A question that the job asked, and its answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QuestionAnswer {
    /// What the agent had done before it asked.
    pub progress: String,
    pub question: String,
    pub answer: Option<String>,
    /// The job fails if there is no answer by this time.
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// The id of the first of its siblings, which may work on the same ticket concurrently. Without siblings, its own
    /// id.
    pub group: JobId,
    pub state: JobState,
    #[serde(rename = "order")]
    pub spec: JobSpec,
    /// The only agent that may lease it.
    pub reserved_for: Option<String>,
    /// The agent that holds the lease, or held the last one.
    pub agent: Option<String>,
    pub epoch: u32,
    /// Set while a runner may be working. After a cancellation it stays set until the runner has stopped.
    pub lease_until: Option<Time>,
    /// The concurrency scope that it waits in. Runners cannot lease it meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "parked")]
    pub blocked_on: Option<ConcurrencyScope>,
    /// The scopes that it has waited in or acquired. Their semaphores are updated on each later change to the job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "gates")]
    pub scopes: Vec<ConcurrencyScope>,
    /// The hash of the token that its agent uses while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "pass")]
    pub token_hash: Option<String>,
    /// The total cost of its attempts, in US dollars.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt_spend: Option<AttemptSpend>,
    /// How many leases to publish its commits have ended with no result since it was last approved.
    #[serde(default, skip_serializing_if = "crate::config::resources::is_default")]
    pub lost_publish_count: u32,
    /// The follow-up job that received its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "sequel")]
    pub follow_up_job_id: Option<JobId>,
    /// Its run is paused or has no run permit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "withheld")]
    pub suspended: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "dialogue")]
    pub questions: Vec<QuestionAnswer>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub result: Option<JobResult>,
    #[serde(default, skip_serializing_if = "crate::config::resources::is_default")]
    pub observed: RunnerObservations,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// The pull requests that it opened or pushed to, of those that Beckon owns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pull_requests: Vec<PullRequestId>,
    /// It proposed a pull request, and had no commits for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_empty_proposal: bool,
    /// Why the code host would refuse its commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push_restriction: Option<String>,
    /// Why its approved commits were not pushed. It can then be retried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push_error: Option<String>,
    /// Names the branches that it published without a pull request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch_note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidJobTransition {
    #[error(
        "lease epoch {epoch} has expired, was superseded or is another agent's (the job's epoch is {current_epoch})"
    )]
    Superseded { epoch: u32, current_epoch: u32 },
    #[error("the job's state is {0}")]
    State(JobState),
    #[error("only a job whose push has failed can be retried; this job's state is {0}, and it has no `push_error`")]
    NoFailedPush(JobState),
}

/// The name of the queue that holds the jobs reserved for `agent`, or else the jobs for `role`.
pub fn format_queue_name(agent: Option<&str>, role: Option<&str>) -> String {
    match (agent, role) {
        (Some(agent), _) => format!("agent:{agent}"),
        (None, role) => format!("role:{}", role.unwrap_or_default()),
    }
}

impl Job {
    pub fn get_queue_name(&self) -> String {
        format_queue_name(self.reserved_for.as_deref(), self.spec.role.as_deref())
    }

    pub fn is_ready(&self) -> bool {
        self.state == JobState::Queued && self.lease_until.is_none() && self.blocked_on.is_none() && !self.suspended
    }

    /// The question that is waiting for an answer.
    pub fn get_open_question(&self) -> Option<&str> {
        self.questions.last().filter(|_| self.state == JobState::NeedsInput).map(|last| last.question.as_str())
    }

    /// Hides a queued job from runners, or makes it available again. Suspending revokes a lease that has not started.
    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.suspended = is_suspended && self.state == JobState::Queued;
        if self.suspended {
            self.blocked_on = None;
            self.lease_until = None;
            self.agent = None;
        }
    }

    pub fn answer(&mut self, answer: &str) -> Result<(), InvalidJobTransition> {
        self.require_state(JobState::NeedsInput)?;
        if let Some(question) = self.questions.last_mut() {
            question.answer = Some(answer.to_owned());
        }
        self.state = JobState::Queued;
        self.agent = None;
        Ok(())
    }

    pub fn block_on_scope(&mut self, scope: ConcurrencyScope) -> Result<(), InvalidJobTransition> {
        self.require_state(JobState::Queued)?;
        self.add_scope(scope.clone());
        self.blocked_on = Some(scope);
        Ok(())
    }

    pub fn add_scope(&mut self, scope: ConcurrencyScope) {
        if !self.scopes.contains(&scope) {
            self.scopes.push(scope);
        }
    }

    /// The cost of this job and of the work before it in its run.
    pub fn get_cumulative_cost(&self) -> f64 {
        add_costs(self.spec.prior_cost, self.cost.unwrap_or_default())
    }

    /// Cancels a job that has reached a spend cap, and records `reason` as its result.
    pub fn cancel_at_spend_cap(&mut self, reason: String, now: Time) -> Result<(), InvalidJobTransition> {
        self.cancel(now)?;
        self.result = Some(JobResult::new(Verdict::Failed, reason));
        Ok(())
    }

    /// Whether [`Job::cancel_at_spend_cap`] ended it. No other cancellation of an unreviewed job leaves a result.
    pub fn is_cancelled_at_spend_cap(&self) -> bool {
        self.state == JobState::Cancelled && self.result.is_some() && self.review.is_none()
    }

    /// Whether `other` repeats this job: the same workflow, created after this one ended, and started.
    pub fn is_superseded_by(&self, other: &Job) -> bool {
        let get_ticket = |job: &Job| job.spec.ticket.as_ref().map(Ticket::identity);
        other.id > self.id
            && other.spec.workflow == self.spec.workflow
            && get_ticket(other) == get_ticket(self)
            && Some(other.created_at) >= self.finished_at
            && other.started_at.is_some()
    }

    pub fn cancel(&mut self, now: Time) -> Result<(), InvalidJobTransition> {
        match self.state {
            JobState::Cancelled => return Ok(()),
            state if state.is_terminal() => return Err(InvalidJobTransition::State(state)),
            // No runner has started it, so the lease can be revoked immediately.
            JobState::Queued => {
                self.lease_until = None;
                self.blocked_on = None;
                self.suspended = false;
            }
            _ => {}
        }
        self.finish(JobState::Cancelled, now);
        Ok(())
    }

    fn finish(&mut self, state: JobState, now: Time) {
        self.state = state;
        self.finished_at = Some(now);
    }

    fn require_state(&self, expected: JobState) -> Result<(), InvalidJobTransition> {
        (self.state == expected).ok_or(InvalidJobTransition::State(self.state))
    }
}

#[cfg(test)]
mod tests;
