//! The kinds of effect, with the queue, destination and retry limit of each.

use beckon_domain::Time;
use beckon_domain::delivery::held::Reevaluation;
use beckon_domain::event::Event;
use beckon_domain::id::{DeliveryId, JobId, PullRequestId, RequestId, TaskId, TicketId};
use beckon_domain::job::concurrency::ConcurrencyScope;
use beckon_domain::pull_request::SyncScope;
use beckon_domain::report::Subject;
use beckon_domain::report::lifecycle_event::LifecycleEvent;
use beckon_domain::rule::stats::{Alert, LastExecution};
use beckon_domain::spend::Charge;
use beckon_domain::ticket_state::cancellation::Cutoff;
use beckon_sources::traits::AgentActivityKind;
use serde::{Deserialize, Serialize};

use crate::ports::Queue;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EffectKind {
    /// Fetches the fields that an event lacks from its provider.
    Lookup {
        delivery: DeliveryId,
        /// The first attempt failed, and a rule cannot be evaluated without the result.
        #[serde(rename = "patient")]
        is_retry: bool,
        #[serde(rename = "again")]
        reevaluation: Option<Reevaluation>,
    },
    /// Fetches the account that a connection's token belongs to.
    Identify { connection: String },
    /// Creates, updates or deletes a connection's poll state.
    #[serde(rename = "follow")]
    SyncPollState { connection: String },
    /// Fetches a change that a webhook identified without describing it.
    #[serde(rename = "observe")]
    FetchSignaledChange { connection: String, signal: Box<Event> },
    /// Posts an activity to an agent session. `reference` is its idempotency key.
    #[serde(rename = "act")]
    PostSessionActivity {
        connection: String,
        session: String,
        kind: AgentActivityKind,
        text: String,
        reference: String,
    },
    /// Writes the items that did not fit in their commit.
    #[serde(rename = "expand")]
    WriteDeferredItems { blob: String },
    #[serde(rename = "purge")]
    PurgePartition {
        #[serde(rename = "part")]
        partition: String,
    },
    /// Runs one step of garbage collection.
    CollectGarbage { step_id: String },
    /// Unblocks the jobs that wait on `scope`, starting with the queue past the sort key `after`.
    #[serde(rename = "call_next")]
    UnblockJobs {
        #[serde(rename = "gate")]
        scope: ConcurrencyScope,
        after: Option<String>,
    },
    /// Sends deliveries, by id, to the matcher for re-evaluation.
    Resubmit(Vec<ReevaluationRequest>),
    #[serde(rename = "end_burst")]
    EndDebounceWindow { subject: String, rule: String },
    /// Discards the events that a deleted rule held and that were received up to `until`.
    #[serde(rename = "drop_held")]
    DiscardHeldEvents { rule: String, until: Time },
    /// Adds a finished run or job to its rule's statistics.
    #[serde(rename = "ended")]
    RecordExecution {
        rule: String,
        #[serde(rename = "ending")]
        execution: LastExecution,
    },
    /// Compares a rule's cost with its budget, after the budget has changed.
    #[serde(rename = "review")]
    CheckRuleBudget { rule: String },
    /// Pauses a rule after repeated failures or an exceeded budget.
    #[serde(rename = "stop")]
    PauseRule { rule: String, alert: Alert },
    #[serde(rename = "alert")]
    SendRuleAlert { rule: String, alert: Alert },
    /// Grants a workspace's free run permits to its wait queue.
    #[serde(rename = "dispatch")]
    GrantRunPermits { workspace: String },
    /// Re-evaluates the tasks that `ticket` was blocking, starting past the sort key `after`.
    #[serde(rename = "unblock")]
    UnblockDependents { ticket: TicketId, after: Option<String> },
    /// Fetches a pending task's ticket again.
    #[serde(rename = "refresh")]
    RefreshTask { task: TaskId },
    #[serde(rename = "close")]
    CancelTicketJobs(TicketJobCancellation),
    /// Reads a pull request from its code host, and acts on its state. A full sync that began after `changed_at` makes
    /// this one unnecessary.
    SyncPullRequest { id: PullRequestId, scope: SyncScope, changed_at: Option<Time> },
    /// Adds the others' URLs to the description of each.
    LinkPullRequests(Vec<PullRequestId>),
    /// Enqueues a follow-up's replies to reviews, starting with the one at `offset`.
    ReplyToReviews { job: JobId, offset: usize },
    /// Decides what a user's request starts.
    Decide { request: RequestId },
    /// Adds the model's summary to a report that awaits one.
    Summarise { request: RequestId, report: String },
    #[serde(rename = "charge")]
    RecordCharge(Box<Charge>),
    #[serde(rename = "send")]
    SendReports(Subject),
    #[serde(rename = "publish")]
    PublishLifecycleEvent(LifecycleEvent),
    #[serde(rename = "notify")]
    NotifySubscriber { connection: String, event: LifecycleEvent },
    /// Sends a job's completion event to the matcher.
    #[serde(rename = "completed")]
    SubmitJobCompletion { job: JobId, delivery: DeliveryId },
    /// Corrects stored times after the clock has stepped back, starting past the due index's sort key `after`.
    CorrectTimes { step_seconds: u64, after: Option<String> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TicketJobCancellation {
    #[serde(rename = "ticket")]
    pub ticket_identity: TicketId,
    #[serde(rename = "key")]
    pub ticket_key: String,
    #[serde(flatten)]
    pub cutoff: Cutoff,
    #[serde(rename = "stop")]
    pub includes_running_jobs: bool,
}

/// Stored as a two-element array.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(DeliveryId, Reevaluation)", into = "(DeliveryId, Reevaluation)")]
pub struct ReevaluationRequest {
    pub delivery_id: DeliveryId,
    pub reevaluation: Reevaluation,
}

impl From<(DeliveryId, Reevaluation)> for ReevaluationRequest {
    fn from((delivery_id, reevaluation): (DeliveryId, Reevaluation)) -> Self {
        Self { delivery_id, reevaluation }
    }
}

impl From<ReevaluationRequest> for (DeliveryId, Reevaluation) {
    fn from(request: ReevaluationRequest) -> Self {
        (request.delivery_id, request.reevaluation)
    }
}

impl EffectKind {
    /// For a `scope` whose capacity may have increased.
    pub fn unblock_jobs(scope: ConcurrencyScope) -> Self {
        Self::UnblockJobs { scope, after: None }
    }

    /// Notifies the rule's admins, after pausing the rule if `alert.pauses` is set.
    pub fn for_rule_alert(rule: &str, alert: Alert) -> Self {
        let rule = rule.to_owned();
        if alert.pauses.is_some() { Self::PauseRule { rule, alert } } else { Self::SendRuleAlert { rule, alert } }
    }

    /// For a commit that stored its overflowing items in `blob`.
    pub fn for_deferred_items(blob: String) -> Self {
        Self::WriteDeferredItems { blob }
    }

    /// Whether a commit that already has the effect `other` can omit this one.
    pub fn is_redundant_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::GrantRunPermits { workspace }, Self::GrantRunPermits { workspace: other_workspace }) => {
                workspace == other_workspace
            }
            (
                Self::SyncPullRequest { id, scope, changed_at },
                Self::SyncPullRequest { id: other_id, scope: other_scope, changed_at: other_changed_at },
            ) => {
                let is_covered = other_changed_at.is_none_or(|other| changed_at.is_some_and(|time| time <= other));
                id == other_id && scope == other_scope && is_covered
            }
            _ => false,
        }
    }

    pub fn queue(&self) -> Queue {
        if matches!(self, Self::Decide { .. } | Self::Summarise { .. }) { Queue::Decide } else { Queue::Work }
    }

    /// The connection that the effect calls, if it does nothing else. Other handlers name a destination per call.
    pub fn get_destination(&self) -> Option<&str> {
        match self {
            Self::Identify { connection }
            | Self::FetchSignaledChange { connection, .. }
            | Self::PostSessionActivity { connection, .. }
            | Self::NotifySubscriber { connection, .. } => Some(connection),
            _ => None,
        }
    }

    pub fn max_attempts(&self) -> u32 {
        match self {
            Self::Lookup { is_retry: false, .. } => 1,
            // About an hour and a half.
            Self::Lookup { .. } => 11,
            // About a day.
            _ => 32,
        }
    }

    /// Whether a provider's error is shown in the connection's status, and therefore needs no dead letter.
    pub fn records_provider_errors(&self) -> bool {
        matches!(self, Self::Identify { .. })
    }
}
