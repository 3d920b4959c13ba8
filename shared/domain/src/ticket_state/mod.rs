//! The stored state of a ticket between events: its task, its active run, its status and Beckon's own writes to it.

pub mod cancellation;
mod own_push;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::own_push::OwnPush;
use crate::Time;
use crate::event::{Event, UNNAMED_FIELD};
use crate::id::{PullRequestId, RunId, TaskId, TicketId};
use crate::ticket::Link;
use crate::ticket_state::cancellation::Cancellation;
use crate::util::text;
use crate::util::time::HOUR;
use crate::util::tuple_conversions::impl_tuple_conversions;

/// The maximum delay of the webhook for one of Beckon's own writes. Jira's retries can take over an hour.
const OWN_WRITE_WINDOW: Duration = HOUR.saturating_mul(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TicketState {
    pub ticket: TicketId,
    /// A ticket has at most one task, finished or not.
    pub task: Option<TaskId>,
    /// The run that locks the ticket. Starting a run is conditional on this being `None`.
    pub run: Option<RunId>,
    /// A run has resolved the ticket, so it blocks no task.
    pub resolved: bool,
    /// Its finished task was reopened, so it blocks other tasks although its status is still closed.
    #[serde(rename = "redone")]
    pub reopened: bool,
    /// The provider's timestamp of the last change to its links. The links in an earlier event are stale.
    pub linked_at: Time,
    /// The last known change of status.
    pub status: Option<KnownStatus>,
    /// Beckon's recent writes through a personal account, whose webhooks must not be attributed to that person.
    pub writes: Vec<OwnWrite>,
    /// The agent session that receives replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<AgentSessionRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_closing: Option<Cancellation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_stop: Option<Cancellation>,
    /// The cost of each rule's jobs on this ticket, in US dollars.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(rename = "spent")]
    pub cost_by_rule: BTreeMap<String, f64>,
    /// For a pull request or a branch: the pull request that Beckon opened as it or from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestId>,
    /// For a branch: the newest of Beckon's open pull requests that target it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub incoming_pull_requests: Vec<PullRequestId>,
    /// For a pull request or a branch: Beckon's last push to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_push: Option<OwnPush>,
    /// The record is kept for the work retention period after this time, and for as long as its task or run is kept.
    pub touched_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(bool, Time)", into = "(bool, Time)")]
pub struct KnownStatus {
    pub closed: bool,
    /// The provider's timestamp of the change.
    pub changed_at: Time,
}

impl_tuple_conversions!(KnownStatus { closed: bool, changed_at: Time });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(String, Time)", into = "(String, Time)")]
pub struct AgentSessionRef {
    pub id: String,
    /// The time of the last message in the session.
    pub last_active_at: Time,
}

impl_tuple_conversions!(AgentSessionRef { id: String, last_active_at: Time });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnWrite {
    /// The provider's id of the field.
    pub field: String,
    pub value: Option<String>,
    pub at: Time,
    /// The key of the event that this write caused, once it has arrived. No other event is then attributed to it.
    #[serde(rename = "echo")]
    pub own_write_event: Option<String>,
}

impl OwnWrite {
    fn is_cause_of(&self, field: &str, event: &Event, received_at: Time) -> bool {
        let Some(ticket) = &event.ticket else { return false };
        let has_value = |value: &String| match field {
            "status" => ticket.status.as_ref().is_some_and(|status| status.matches_name(value)),
            "assignee" => ticket.assignee.as_ref().is_some_and(|assignee| assignee.matches_name(value)),
            _ => event.labels_added.iter().any(|label| text::eq_ignore_case(label, value)),
        };
        let custom_field_prefix = ticket.source.capabilities().custom_field_prefix;
        let is_custom_field = custom_field_prefix.is_some_and(|prefix| self.field.starts_with(prefix));
        (text::eq_ignore_case(&self.field, field) || (field == UNNAMED_FIELD && is_custom_field))
            && received_at < self.at + OWN_WRITE_WINDOW
            && self.own_write_event.as_ref().is_none_or(|event_key| *event_key == event.key)
            && self.value.as_ref().is_none_or(has_value)
    }
}

impl TicketState {
    pub fn new(ticket: &TicketId) -> Self {
        Self { ticket: ticket.to_owned(), ..Self::default() }
    }

    /// Records a change of status, unless the same or a later one is already recorded. Returns whether it was recorded.
    pub fn record_status(&mut self, status: KnownStatus) -> bool {
        if self.status.is_some_and(|known| known == status || known.changed_at > status.changed_at) {
            return false;
        }
        let is_reopening = !status.closed && self.status.is_some_and(|known| known.closed);
        self.resolved &= !is_reopening;
        self.status = Some(status);
        true
    }

    /// Whether the ticket is closed, given that its state was `closed` at the provider's time `seen_at`.
    pub fn is_closed(&self, closed: bool, seen_at: Time) -> bool {
        self.status.filter(|known| known.changed_at >= seen_at).map_or(closed, |known| known.closed)
    }

    /// Whether this ticket still blocks the task that has `link` to it.
    pub fn is_blocking(&self, link: &Link, seen_at: Time) -> bool {
        !self.resolved && (self.reopened || !self.is_closed(link.closed, seen_at))
    }

    pub fn record_own_write(&mut self, write: OwnWrite) {
        self.writes.retain(|earlier| write.at < earlier.at + OWN_WRITE_WINDOW);
        self.writes.push(write);
    }

    /// Links the writes that caused `event` to it. Returns whether any was newly linked.
    pub fn record_own_write_event(&mut self, event: &Event, received_at: Time) -> bool {
        if self.writes.iter().any(|write| write.own_write_event.as_ref() == Some(&event.key)) {
            return false;
        }
        let mut has_linked = false;
        for field in &event.changed {
            let is_unlinked_cause =
                |write: &&mut OwnWrite| write.own_write_event.is_none() && write.is_cause_of(field, event, received_at);
            if let Some(write) = self.writes.iter_mut().find(is_unlinked_cause) {
                write.own_write_event = Some(event.key.clone());
                has_linked = true;
            }
        }
        has_linked
    }

    /// Whether `event` contains one of Beckon's writes and also other changes. Where the provider reports only the last
    /// editor, this is how another person's edit appears when Beckon's write followed it.
    pub fn is_partly_own_write(&self, event: &Event, received_at: Time) -> bool {
        let is_written = |field: &String| self.writes.iter().any(|write| write.is_cause_of(field, event, received_at));
        event.changed.iter().any(is_written) && !event.changed.iter().all(is_written)
    }

    /// Whether every change in `event` is one of Beckon's recent writes.
    pub fn is_own_write(&self, event: &Event, received_at: Time) -> bool {
        let is_written = |field: &String| self.writes.iter().any(|write| write.is_cause_of(field, event, received_at));
        // A transition can set other fields, such as the resolution, along with the status.
        let is_own_transition = event.changed.iter().any(|field| field == "status" && is_written(field));
        is_own_transition || (!event.changed.is_empty() && event.changed.iter().all(is_written))
    }
}
