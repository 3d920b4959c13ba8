//! When records that are stored without a TTL become garbage.

use std::time::Duration;

use crate::Time;
use crate::config::Config;
use crate::playbook::task::Task;
use crate::polling::snapshot::{SNAPSHOT_TTL, Snapshot};
use crate::ticket_state::TicketState;
use crate::util::time::days;

/// Counted from the end of the total's month, so a total outlives each of its charges.
const SPEND_TOTAL_TTL: Duration = days(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotDisposition {
    Keep,
    /// Another connection may read the same page, and must not see it as newly created.
    Redact,
    Delete,
}

pub fn get_snapshot_disposition(snapshot: &Snapshot, config: &Config, now: Time) -> SnapshotDisposition {
    let mut sources = config.connections.values().filter_map(|saved| saved.spec.kind.source());
    let has_reader = sources.any(|source| source.capabilities().uses_snapshots);
    if !has_reader || snapshot.read_at + SNAPSHOT_TTL <= now {
        SnapshotDisposition::Delete
    } else if snapshot.connection.as_ref().is_some_and(|name| !config.connections.contains_key(name)) {
        SnapshotDisposition::Redact
    } else {
        SnapshotDisposition::Keep
    }
}

/// `month` is written as `2027-01`.
pub fn is_spend_total_expired(month: &str, now: Time) -> bool {
    *month < *(now - SPEND_TOTAL_TTL).format_month()
}

/// `task` is the task that `ticket_state` references, unless it has expired or been erased.
pub fn is_ticket_state_expired(ticket_state: &TicketState, task: Option<&Task>, work_ttl: Duration, now: Time) -> bool {
    task.is_none() && ticket_state.run.is_none() && ticket_state.touched_at + work_ttl <= now
}
