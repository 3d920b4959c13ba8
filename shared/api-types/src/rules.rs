//! A rule's status, log, execution history and state, manual triggers, and schedule previews.

use beckon_domain::Time;
use beckon_domain::config::pause::Pause;
use beckon_domain::config::resources::{Budget, Rule};
use beckon_domain::delivery::outcome::{LogEntry, LogOutcome, Outcome, TicketLink};
use beckon_domain::providers::EventKind;
use beckon_domain::request::AllowedActionSummary;
use beckon_domain::rule::state::StateEntry;
use beckon_domain::rule::stats::{Alert, Cost, Counts, ExecutionStatus, LastExecution};
pub use beckon_domain::trigger::schedule::SchedulePreview;
use beckon_domain::util::config_values::Inputs;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::lenient::deserialize_leniently;

/// A rule's definition and its status.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleView {
    #[serde(flatten, deserialize_with = "deserialize_leniently")]
    pub rule: Rule,
    pub status: RuleStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleStatus {
    /// Null if the rule has no schedule, or is disabled or paused.
    pub next_run: Option<Time>,
    pub paused: Option<Pause>,
    pub last: Option<LastExecution>,
    pub counts: Counts,
    #[serde(rename = "failures_in_a_row")]
    pub consecutive_failures: u32,
    pub cost: Cost,
    /// The effective budget.
    pub budget: Budget,
    pub last_alert: Option<Alert>,
    /// Only for a rule with `action.kind: decide`.
    #[serde(flatten)]
    pub allowed_actions: Option<AllowedActionSummary>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TriggerRequest {
    /// A ticket's URL, or its key if there is only one tracker connection.
    #[serde(alias = "ticket_url")]
    pub ticket: Option<String>,
    /// These override the rule's inputs of the same names.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub inputs: Inputs,
    /// Appended to the rule's hint.
    pub hint: Option<String>,
}

/// An entry of a rule's log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = LogEntry)]
pub struct LogEntryView {
    /// Sorts by time. For an event's first outcome, it is the delivery id.
    pub id: String,
    pub at: Time,
    pub outcome: LogOutcome,
    #[serde(flatten)]
    pub detail: Outcome,
    /// Null for a manual start.
    pub event: Option<EventKind>,
    pub ticket: Option<TicketLink>,
    /// The rule's version at that time.
    #[serde(default)]
    pub revision: u64,
    /// Whether this is a catch-up run for a missed scheduled time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub catch_up: bool,
    /// The id of the held delivery that an admin replayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replays: Option<String>,
}

impl From<LogEntry> for LogEntryView {
    fn from(entry: LogEntry) -> Self {
        Self {
            id: entry.id,
            at: entry.at,
            outcome: entry.outcome,
            detail: entry.detail,
            event: entry.event,
            ticket: entry.ticket,
            revision: entry.revision,
            catch_up: entry.catch_up,
            replays: entry.replays.map(String::from),
        }
    }
}

/// An entry of a rule's log, with the status and cost of the work that it started.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleExecution {
    #[serde(flatten)]
    pub entry: LogEntryView,
    pub state: ExecutionStatus,
    /// The start of the job's summary, or how the run ended.
    pub result: Option<String>,
    /// In US dollars.
    pub cost: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = StateEntry)]
pub struct StateEntryView {
    pub key: String,
    pub value: Value,
    /// Increases with each write, and is never reused, even after a delete.
    pub version: u64,
    pub updated_at: Time,
}

impl From<StateEntry> for StateEntryView {
    fn from(entry: StateEntry) -> Self {
        Self { key: entry.key, value: entry.value, version: entry.version, updated_at: entry.updated_at }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetStateRequest {
    /// Any JSON value.
    // `deserialize_with` makes the field required. Otherwise a missing `value` would read as null.
    #[serde(deserialize_with = "Value::deserialize")]
    pub value: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ScheduledTimes {
    pub times: Vec<Time>,
}
