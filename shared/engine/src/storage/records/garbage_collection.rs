//! The progress of garbage collection, and the kinds of record that it examines.

use beckon_domain::spend::Dimension;
use serde::{Deserialize, Serialize};

use crate::ports::Key;
use crate::storage::{Partition, Record, keys};

#[derive(Serialize, Deserialize)]
pub struct GarbageCollectionProgress {
    /// The only step that may run.
    pub step_id: String,
    /// The key after which the step's scan starts. `None` for the first step of a pass.
    pub after: Option<Key>,
}

impl Record for GarbageCollectionProgress {
    fn key(&self) -> Key {
        keys::garbage_collection_key()
    }
}

/// The kinds of record that have no TTL and that no commit deletes at the end of their use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnexpiringRecord<'a> {
    Snapshot,
    TicketState,
    Dependent,
    SpendTotal { month: &'a str, is_by_ticket: bool },
    LastEvent { connection: &'a str },
    EndpointBacklog { connection: &'a str },
    RunPermitCounter { workspace: &'a str },
}

impl<'a> UnexpiringRecord<'a> {
    pub fn from_key(key: &'a Key) -> Option<Self> {
        let partition_suffix = key.partition.split_once('/').map_or("", |(_, suffix)| suffix);
        Some(match (Partition::from_key(key)?, key.sort.as_str()) {
            (Partition::Ticket, keys::SNAPSHOT_SORT_KEY) => Self::Snapshot,
            (Partition::Ticket, keys::TICKET_STATE_SORT_KEY) => Self::TicketState,
            (Partition::Ticket, sort_key) if sort_key.starts_with(keys::DEPENDENT_PREFIX) => Self::Dependent,
            (Partition::Spend, _) => {
                let (month, dimension) = partition_suffix.split_once('/')?;
                Self::SpendTotal { month, is_by_ticket: dimension == Dimension::Ticket.as_str() }
            }
            (Partition::LastEvent, connection) => Self::LastEvent { connection },
            (Partition::EndpointBacklog, connection) => Self::EndpointBacklog { connection },
            (Partition::Pool, keys::PERMIT_COUNTER_SORT_KEY) => Self::RunPermitCounter { workspace: partition_suffix },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_key_classifies_only_the_records_that_are_collected() {
        let spend_key = Key::new(keys::spend_totals_partition("2027-01", Dimension::Ticket), "ENG-1");
        for (key, expected) in [
            (keys::snapshot_key("tracker/site/1"), Some(UnexpiringRecord::Snapshot)),
            (keys::ticket_state_key("tracker/site/1"), Some(UnexpiringRecord::TicketState)),
            (keys::last_event_key("app"), Some(UnexpiringRecord::LastEvent { connection: "app" })),
            (keys::backlog_key("app"), Some(UnexpiringRecord::EndpointBacklog { connection: "app" })),
            (spend_key, Some(UnexpiringRecord::SpendTotal { month: "2027-01", is_by_ticket: true })),
            (keys::debounce_window_key("tracker/site/1", "bugs"), None),
            (Key::new(keys::CHARGE_PARTITION, "1"), None),
            (keys::config_head_key(), None),
        ] {
            assert_eq!(UnexpiringRecord::from_key(&key), expected, "{key:?}");
        }
    }
}
