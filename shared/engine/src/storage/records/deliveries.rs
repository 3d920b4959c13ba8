//! Records of received events: deliveries, claims and rule log entries.

use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::delivery::outcome::LogEntry;
use beckon_domain::delivery::{Claim, Delivery, DeliveryState};
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};

use crate::ports::{BLOB_TTL, Index, Key};
use crate::storage::{Partition, Record, Retention, keys};

pub const CLAIM_TTL: Duration = days(30);
const RULE_LOG_TTL: Duration = days(30);

/// Most events start nothing, and indexing those by state would add a write to each of them.
pub fn is_indexed_by_state(state: DeliveryState) -> bool {
    !matches!(state, DeliveryState::Unmatched | DeliveryState::Ignored)
}

impl Record for Delivery {
    fn key(&self) -> Key {
        Key::new(Partition::Delivery, self.id.as_str())
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        let ticket_key = self.event.as_ref().and_then(|event| Some(event.ticket.as_ref()?.key.as_str()));
        let state = is_indexed_by_state(self.state).then(|| self.state.as_str());
        keys::build_index_entries(&self.key(), [(Index::Ticket, ticket_key), (Index::State, state)])
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        Some(self.received_at + retention.deliveries)
    }

    /// An erasure finds a payload blob through this item, so the item outlives the blob. A lookup can rewrite the
    /// blob, and S3 takes up to a day to expire it.
    fn stored_until(&self, retention: Retention) -> Option<Time> {
        Some(self.received_at + if self.has_payload { BLOB_TTL + days(3) } else { retention.deliveries })
    }
}

impl Record for Claim {
    fn key(&self) -> Key {
        keys::claim_key(&self.subject, &self.event)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.decided_at + CLAIM_TTL)
    }
}

#[derive(Serialize, Deserialize)]
pub struct RuleLogRecord {
    /// The [`keys::rule_log_partition`].
    pub log: String,
    pub entry: LogEntry,
}

impl Record for RuleLogRecord {
    fn key(&self) -> Key {
        Key::new(&self.log, &self.entry.id)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.entry.at + RULE_LOG_TTL)
    }
}
