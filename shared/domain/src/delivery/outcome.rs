//! Rule outcomes: the recorded reason why a rule did or did not fire for an event.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::resources::{Rule, Saved};
use crate::id::{DeliveryId, JobId, RequestId, RunId, TaskId};
use crate::providers::EventKind;
use crate::ticket::Ticket;
use crate::util::text;
use crate::util::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Matched,
    #[serde(rename = "by_hand")]
    #[strum(serialize = "by_hand")]
    ManualStart,
    /// The ticket's existing task was updated.
    Refreshed,
    /// A comment answered a question that the rule had asked.
    Answered,
    Budget,
    ActiveRun,
    /// The run or job that owns the pull request handles its checks and reviews.
    HandledByRun,
    /// Checks have failed on `max_attempts` of Beckon's commits in a row.
    AttemptLimit,
    TaskFinished,
    TicketClosed,
    TypeSkipped,
    WorkspaceFull,
    Paused,
    OwnEvent,
    Duplicate,
    EditedComment,
    Outsider,
    Bot,
    DailyCap,
    /// Its ticket has used its share of the daily cap.
    TicketCap,
    /// Someone stopped the ticket's agent session after the event arrived.
    Stopped,
    CommentClaimed,
    /// The lookup at the provider failed or was rejected.
    LookupFailed,
    /// A lookup is needed, and the connection has no token.
    NoToken,
    NoIdentity,
    CouldNotStart,
    /// Its repository or file is in no workspace.
    NoWorkspace,
    /// A playbook needs a ticket, and the description references none.
    NoTicket,
    /// The event waits for its ticket's debounce window to end.
    Debounced,
    /// The trigger could not be evaluated.
    Undecided,
    /// `when` was false at a scheduled time.
    When,
    /// The previous run was still active at a scheduled time.
    Overlap,
    /// A scheduled time passed while Beckon was not running.
    Missed,
    /// A `max_concurrent` was reached, with `overflow: skip`.
    Concurrency,
    /// A `max_concurrent` was reached during a replay, so the event is held again.
    #[serde(rename = "no_room")]
    #[strum(serialize = "no_room")]
    NoCapacity,
    /// The rule is in shadow mode: it only logs what it would do.
    Shadow,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn is_started(self) -> bool {
        matches!(self, Self::Matched | Self::ManualStart | Self::Refreshed | Self::Answered)
    }

    pub fn is_new_work(self) -> bool {
        matches!(self, Self::Matched | Self::ManualStart)
    }

    /// Whether the event is kept for an admin to replay.
    pub fn is_held(self) -> bool {
        matches!(
            self,
            Self::Paused | Self::DailyCap | Self::TicketCap | Self::Budget | Self::NoCapacity | Self::LookupFailed
        )
    }

    /// Whether a re-evaluation can replace this outcome.
    pub fn allows_reevaluation(self) -> bool {
        self.is_held() || self == Self::Debounced
    }

    /// Whether this outcome applies to every duplicate of the event. A missing token does not, because a duplicate may
    /// carry the fields that this delivery lacked.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Duplicate | Self::NoToken | Self::NoIdentity)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct StartedWork {
    #[schema(value_type = Vec<u64>)]
    pub jobs: Vec<JobId>,
    #[schema(value_type = Option<u64>)]
    pub task: Option<TaskId>,
    #[schema(value_type = Option<u64>)]
    pub run: Option<RunId>,
    #[schema(value_type = Option<u64>)]
    pub request: Option<RequestId>,
}

/// What one rule did about one event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    pub rule: String,
    pub reason: Reason,
    /// The reason, as a sentence.
    pub message: String,
    pub started: StartedWork,
}

impl Outcome {
    pub fn skipped(rule: &str, reason: Reason, message: String) -> Self {
        Self { rule: rule.to_owned(), reason, message, started: StartedWork::default() }
    }

    /// An upper bound on the length of its JSON.
    pub fn estimate_stored_bytes(&self) -> usize {
        150 + self.rule.len() + text::stored_len(&self.message) + 13 * self.started.jobs.len()
    }

    pub fn queued(rule: &str, reason: Reason, workflow: &str, jobs: Vec<JobId>) -> Self {
        let message = match jobs[..] {
            [job] => format!("Queued job {job} of workflow {workflow}."),
            _ => format!("Queued {} jobs of workflow {workflow}, one for each agent.", jobs.len()),
        };
        Self { rule: rule.to_owned(), reason, message, started: StartedWork { jobs, ..StartedWork::default() } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LogOutcome {
    Match,
    Skipped,
}

impl LogOutcome {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TicketLink {
    pub key: String,
    pub url: String,
}

/// A row of a rule's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    /// Sorts by time. For an event's first outcome it is the delivery's id.
    pub id: String,
    pub at: Time,
    pub outcome: LogOutcome,
    #[serde(flatten)]
    pub detail: Outcome,
    /// Null for a manual start.
    pub event: Option<EventKind>,
    pub ticket: Option<TicketLink>,
    /// The rule's version when it was evaluated.
    #[serde(default)]
    pub revision: u64,
    /// Whether this is a catch-up run of a missed scheduled time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub catch_up: bool,
    /// The held delivery that an admin replayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub replays: Option<DeliveryId>,
}

impl LogEntry {
    pub fn new(
        id: &str,
        at: Time,
        rule: &Saved<Rule>,
        detail: Outcome,
        event: Option<EventKind>,
        ticket: Option<&Ticket>,
    ) -> Self {
        let outcome = if detail.reason.is_started() { LogOutcome::Match } else { LogOutcome::Skipped };
        let ticket = ticket.map(|ticket| TicketLink { key: ticket.key.clone(), url: ticket.url.clone() });
        Self {
            id: id.to_owned(),
            at,
            outcome,
            detail,
            event,
            ticket,
            revision: rule.version,
            catch_up: false,
            replays: None,
        }
    }
}
