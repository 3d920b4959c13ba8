//! Deriving events by comparing snapshots of a page, for a provider whose API returns only the current state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::event::{Actor, Event};
use crate::id::TicketId;
use crate::providers::EventKind;
use crate::ticket::Ticket;
use crate::util::time::{MINUTE, days};
use crate::util::tuple_conversions::impl_tuple_conversions;

/// Counted from the page's last change.
pub const SNAPSHOT_TTL: Duration = days(400);
const MAX_READ_DURATION: Duration = Duration::from_secs(2 * 60);

/// A page as it was read from the provider.
#[derive(Clone, Debug, PartialEq)]
pub struct PageObservation {
    pub ticket: Ticket,
    pub created: PageChange,
    pub edited: PageChange,
    /// The properties that have a value, by property id.
    pub values: BTreeMap<String, PropertyDigest>,
}

/// The creation or the last edit of a page.
#[derive(Clone, Debug, PartialEq)]
pub struct PageChange {
    /// Rounded down to the minute, so it cannot distinguish two edits.
    pub at: Time,
    pub actor: Actor,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
pub struct PropertyDigest {
    /// The property's name in [`Event::changed`].
    pub field: String,
    /// A digest of its value.
    pub digest: String,
}

impl_tuple_conversions!(PropertyDigest { field: String, digest: String });

/// The stored state of a page at its last read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub ticket: TicketId,
    /// The number of events derived so far. It gives each event a key that all readers of the same change agree on.
    #[serde(rename = "changes")]
    pub change_count: u64,
    /// Beckon's time just before the read, so that a slower reader's stale view is not mistaken for a revert.
    pub read_at: Time,
    values: BTreeMap<String, PropertyDigest>,
    labels: Vec<String>,
    pub(crate) assignees: Vec<String>,
    /// [`Ticket::key`], by which an erasure finds the snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    /// The connection that last read the page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// The page's properties were removed, so its next edit cannot be compared with them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_redacted: bool,
}

impl Snapshot {
    /// Keeps only the fields that prevent the page's earlier events from firing again.
    pub fn redact(&mut self) {
        let Self { ticket, change_count, read_at, .. } = std::mem::take(self);
        *self = Self { ticket, change_count, read_at, is_redacted: true, ..Self::default() };
    }
}

impl PageObservation {
    pub fn is_older_than(&self, time: Time) -> bool {
        self.created.at + MINUTE <= time
    }

    /// The event that leads from `previous` to this observation, and the snapshot to store. `None` if nothing changed.
    pub fn diff_against(self, previous: Option<&Snapshot>, read_at: Time) -> Option<(Event, Snapshot)> {
        let assignees = self.list_assignee_ids();
        // A page of this age with no snapshot had one that expired.
        let is_edit = previous.is_some() || self.created.at + SNAPSHOT_TTL <= read_at;
        let event = match previous {
            Some(previous) if !previous.is_redacted => self.detect_edit(previous, read_at)?,
            Some(redacted) if self.edited.at <= redacted.read_at => return None,
            // Any property may have changed, and no label or assignee is known to be new.
            _ if is_edit => {
                let changed = self.values.values().map(|property| property.field.clone()).collect();
                Event { kind: EventKind::IssueUpdated, changed, ..Event::default() }
            }
            _ => Event { kind: EventKind::IssueCreated, ..Event::default() },
        };
        let previous_change_count = previous.map_or(0, |previous| previous.change_count);
        let key = if is_edit { format!("edit/{previous_change_count}") } else { "created".to_owned() };
        let Self { ticket, created, edited, values } = self;
        let change = if is_edit { edited } else { created };
        let snapshot = Snapshot {
            ticket: ticket.identity(),
            change_count: previous_change_count + 1,
            read_at,
            values,
            labels: ticket.labels.clone(),
            assignees,
            key: Some(ticket.key.clone()),
            connection: ticket.connection.clone(),
            is_redacted: false,
        };
        // The latest possible time of the change, so that a rule saved within that minute still fires.
        let occurred_at = read_at.min(change.at + MINUTE);
        Some((Event { key, at: Some(occurred_at), actor: change.actor, ticket: Some(ticket), ..event }, snapshot))
    }

    /// The kind, changed fields and added labels of the edit since `previous`, if there was one.
    fn detect_edit(&self, previous: &Snapshot, read_at: Time) -> Option<Event> {
        let has_changed = |id: &String| {
            previous.values.get(id).map(|property| &property.digest)
                != self.values.get(id).map(|property| &property.digest)
        };
        let changed_properties = self.values.iter().chain(&previous.values).filter(|(id, _)| has_changed(id));
        let changed: BTreeSet<_> = changed_properties.map(|(_, property)| property.field.clone()).collect();
        // A snapshot that is further ahead than any read takes was stored before the clock stepped back.
        let is_stale_read = read_at < previous.read_at && previous.read_at <= read_at + MAX_READ_DURATION;
        if changed.is_empty() || is_stale_read {
            return None;
        }
        let has_new_assignee = self.list_assignee_ids().iter().any(|id| !previous.assignees.contains(id));
        Some(Event {
            kind: if has_new_assignee { EventKind::IssueAssigned } else { EventKind::IssueUpdated },
            changed: changed.into_iter().collect(),
            labels_added: self.ticket.labels.iter().filter(|label| !previous.labels.contains(label)).cloned().collect(),
            ..Event::default()
        })
    }

    fn list_assignee_ids(&self) -> Vec<String> {
        let Some(assignee) = &self.ticket.assignee else { return Vec::new() };
        assignee.aliases.iter().chain([&assignee.id]).cloned().collect()
    }
}
