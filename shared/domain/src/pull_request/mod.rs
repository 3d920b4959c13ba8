//! The pull requests that Beckon owns, from when it opens one until that is merged or closed.
//!
//! A webhook only causes a sync, which reads the code host's current state and passes it to [`PullRequest::observe`].
//! Lost, duplicated and reordered webhooks therefore change nothing but the time of a decision.

mod feedback;
mod follow_up;
mod observe;
mod rules;
mod schedule;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::feedback::{Feedback, FeedbackCapacity};
pub use self::observe::{Decision, Details, OwnerStatus, SyncContext};
pub use self::schedule::{SyncSchedule, SyncScope};
use crate::Time;
use crate::code_host::{PullRequestSnapshot, PullRequestState};
use crate::config::Config;
use crate::config::resources::Guardrails;
use crate::id::{JobId, PullRequestId, RunId, TicketId};
use crate::job::Job;
use crate::ticket::{Ticket, TicketBrief};
use crate::util::text;

/// How many of its latest heads a pull request remembers.
const MAX_HEADS: usize = 20;

/// The combined result of the checks on a pull request's head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChecksSummary {
    /// Some have not ended, or none has started yet.
    #[default]
    Pending,
    /// The head has no checks.
    None,
    Passed,
    Failed,
    /// None failed, but one was cancelled or waits for a person.
    Inconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Run(RunId),
    /// A job that belongs to no run.
    Job(JobId),
}

impl Owner {
    /// The owner of the pull requests that `job` opens.
    pub fn from_job(job: &Job) -> Self {
        job.spec.run_step.as_ref().map_or(Self::Job(job.id), |step| Self::Run(step.run))
    }

    pub fn get_run(self) -> Option<RunId> {
        if let Self::Run(id) = self { Some(id) } else { None }
    }

    pub fn get_job(self) -> Option<JobId> {
        if let Self::Job(id) = self { Some(id) } else { None }
    }
}

/// A commit that was the pull request's head, and which of its problems have been handled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub sha: String,
    /// A person caused it, so its first follow-up is not counted.
    pub is_exempt: bool,
    /// The names of its failed checks that a follow-up has received or a report has named.
    pub handled_checks: Vec<String>,
    pub is_conflict_handled: bool,
}

/// What a follow-up takes from the job that opened the pull request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpeningJob {
    pub role: Option<String>,
    pub guardrails: Guardrails,
    pub thread_key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub id: PullRequestId,
    pub owner: Owner,
    pub rule: Option<String>,
    pub workspace: Option<String>,
    /// The ticket of its owner.
    pub ticket: Option<TicketBrief>,
    pub opening_job: OpeningJob,
    pub connection: String,
    pub repository: String,
    pub number: u64,
    /// The pull request itself as a ticket, without its text. Replies are posted on it.
    pub host_ticket: Ticket,
    pub branch: String,
    pub base_branch: String,
    /// The identities of the tickets that events about `branch` and `base_branch` have.
    pub branch_identity: TicketId,
    pub base_identity: TicketId,
    pub state: PullRequestState,
    pub is_draft: bool,
    /// It has been ready for review, so a later conversion to a draft is a person's decision.
    pub was_ready: bool,
    pub head: String,
    pub head_seen_at: Time,
    /// Oldest first. It includes a head that a runner is about to push.
    pub heads: Vec<Head>,
    pub checks: ChecksSummary,
    /// The names of the checks that have been reported as failing on the base branch too.
    pub base_failures: Vec<String>,
    pub has_conflicts: Option<bool>,
    /// The ids of the reviews and review comments that have been handled, oldest first.
    pub handled_comments: Vec<String>,
    /// Those among them that were given to a follow-up which has not replied.
    pub unanswered_comments: Vec<String>,
    /// The last job that pushed to it.
    pub published_by: JobId,
    pub follow_up_job: Option<JobId>,
    /// How many automatic follow-ups have started since a person last reviewed or pushed.
    pub attempts: u32,
    /// Why Beckon has stopped working on it, as it was reported.
    pub stop_reason: Option<String>,
    /// The total cost of its owner, in US dollars.
    pub cost: f64,
    pub schedule: SyncSchedule,
    pub created_at: Time,
    pub finished_at: Option<Time>,
}

impl PullRequest {
    /// The record of a pull request that `job` has just opened. The first sync applies the state in `snapshot`.
    pub fn new(
        id: PullRequestId,
        job: &Job,
        connection: &str,
        snapshot: &PullRequestSnapshot,
        config: &Config,
        now: Time,
    ) -> Self {
        let spec = &job.spec;
        let mut pull_request = Self {
            id,
            owner: Owner::from_job(job),
            rule: spec.origin.rule.clone(),
            workspace: spec.workspace.clone(),
            ticket: spec.ticket.as_ref().map(Ticket::to_brief),
            opening_job: OpeningJob {
                role: spec.role.clone(),
                guardrails: spec.guardrails.clone(),
                thread_key: job.get_thread_key(config),
            },
            connection: connection.to_owned(),
            repository: snapshot.repository.clone(),
            number: snapshot.number,
            host_ticket: strip_ticket(&snapshot.ticket),
            branch: snapshot.branch.clone(),
            base_branch: snapshot.base_branch.clone(),
            branch_identity: snapshot.branch_identity.clone(),
            base_identity: snapshot.base_identity.clone(),
            state: PullRequestState::Open,
            is_draft: snapshot.is_draft,
            was_ready: false,
            head: snapshot.head.clone(),
            head_seen_at: now,
            heads: Vec::new(),
            checks: ChecksSummary::Pending,
            base_failures: Vec::new(),
            has_conflicts: None,
            handled_comments: Vec::new(),
            unanswered_comments: Vec::new(),
            published_by: job.id,
            follow_up_job: None,
            attempts: 0,
            stop_reason: None,
            cost: job.get_cumulative_cost(),
            schedule: SyncSchedule::new(now),
            created_at: now,
            finished_at: None,
        };
        pull_request.add_head(&snapshot.head);
        pull_request
    }

    pub fn get_url(&self) -> &str {
        &self.host_ticket.url
    }

    pub fn is_open(&self) -> bool {
        self.state == PullRequestState::Open
    }

    pub fn knows_head(&self, sha: &str) -> bool {
        self.heads.iter().any(|head| head.sha == sha)
    }

    /// Whether `sha` is the newest head that was announced or observed.
    pub fn is_last_head(&self, sha: &str) -> bool {
        self.heads.last().is_some_and(|head| head.sha == sha)
    }

    /// Returns the record of `sha`, which is added if it is new.
    fn add_head(&mut self, sha: &str) -> &mut Head {
        if !self.knows_head(sha) {
            self.heads.drain(..self.heads.len().saturating_sub(MAX_HEADS - 1));
            self.heads.push(Head { sha: sha.to_owned(), ..Head::default() });
        }
        self.heads.iter_mut().find(|head| head.sha == sha).expect("the head was just added")
    }

    /// Records that `job` pushes `sha`, so that a sync does not attribute it to a person. A job that a person's comment
    /// started counts as that person's instruction.
    pub fn record_push(&mut self, job: &Job, sha: &str) {
        let is_instruction =
            job.spec.pull_request.is_none() && Owner::from_job(job) != self.owner && job.spec.origin.comment.is_some();
        if is_instruction && !self.knows_head(sha) {
            self.reset_attempts();
            self.add_head(sha).is_exempt = true;
        }
        self.add_head(sha);
    }

    /// After a person has acted. The reviews of a follow-up that did not succeed become new again.
    fn reset_attempts(&mut self) {
        if self.follow_up_job.is_none() {
            let unanswered_comments = std::mem::take(&mut self.unanswered_comments);
            self.handled_comments.retain(|id| !unanswered_comments.contains(id));
        }
        self.attempts = 0;
        self.stop_reason = None;
    }

    /// Makes the next sync treat every failed check, conflict and open review as new. For an admin's retry.
    pub fn retry(&mut self) {
        self.reset_attempts();
        self.handled_comments.clear();
        let sha = self.head.clone();
        *self.add_head(&sha) = Head { sha: sha.clone(), is_exempt: true, ..Head::default() };
    }

    /// What an open pull request waits for.
    pub fn describe_wait(&self) -> Option<String> {
        if !self.is_open() {
            return None;
        }
        let reason = match (self.follow_up_job, &self.stop_reason, self.checks) {
            (Some(job_id), ..) => format!("Waiting for follow-up job {job_id}."),
            (_, Some(reason), _) => format!("It needs a person. {reason}"),
            _ if self.has_conflicts == Some(true) => format!("It conflicts with {}.", self.base_branch),
            (.., ChecksSummary::Pending) => "Waiting for its checks.".to_owned(),
            (.., ChecksSummary::Failed) if !self.base_failures.is_empty() => {
                format!(
                    "Its checks have failed. These also fail on {}: {}.",
                    self.base_branch,
                    text::format_list(&self.base_failures)
                )
            }
            (.., ChecksSummary::Failed) => "Its checks have failed.".to_owned(),
            (.., ChecksSummary::Inconclusive) => "A check was cancelled or waits for a person.".to_owned(),
            (.., ChecksSummary::Passed | ChecksSummary::None) => "Waiting for a person to merge it.".to_owned(),
        };
        Some(match &self.schedule.error {
            Some(error) => format!("{reason} Beckon cannot read it: {error}"),
            None => reason,
        })
    }
}

fn strip_ticket(ticket: &Ticket) -> Ticket {
    let Ticket { source, site, connection, id, key, url, project, code, .. } = ticket.clone();
    Ticket { source, site, connection, id, key, url, project, code, ..Ticket::default() }
}
