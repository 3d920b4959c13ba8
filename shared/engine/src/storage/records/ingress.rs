//! Records of a connection's inbound traffic: rejections, the last event, endpoint backlogs and poll state.

use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::id::DeliveryId;
use beckon_domain::polling::PollState;
use beckon_domain::polling::snapshot::Snapshot;
use beckon_domain::providers::EncryptedSecret;
use beckon_domain::util::time::{HOUR, days};
use serde::{Deserialize, Serialize};

use crate::ports::{Index, Key};
use crate::storage::{Record, Retention, keys};

const REJECTION_TTL: Duration = days(14);
const VERIFICATION_TOKEN_TTL: Duration = HOUR;

/// The last webhook that a connection rejected. The body is not stored.
#[derive(Serialize, Deserialize)]
pub struct Rejection {
    pub connection: String,
    pub at: Time,
    pub reason: String,
    /// The token from the provider's setup handshake, which an admin can reveal.
    #[serde(rename = "offered", default, skip_serializing_if = "Option::is_none")]
    pub verification_token: Option<EncryptedSecret>,
}

impl Record for Rejection {
    fn key(&self) -> Key {
        keys::rejection_key(&self.connection)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.at + if self.verification_token.is_some() { VERIFICATION_TOKEN_TTL } else { REJECTION_TTL })
    }
}

/// A connection's latest delivery. Each process updates it at most once a minute.
#[derive(Serialize, Deserialize)]
pub struct LastEvent {
    pub connection: String,
    pub at: Time,
    pub delivery: DeliveryId,
    pub provider_event: String,
}

impl Record for LastEvent {
    fn key(&self) -> Key {
        keys::last_event_key(&self.connection)
    }
}

/// How many of an endpoint's events were held when they were last counted.
#[derive(Default, Serialize, Deserialize)]
pub struct EndpointBacklog {
    pub connection: String,
    #[serde(rename = "held")]
    pub held_count: u64,
    /// The highest [`Delivery::sequence_number`] that `held_count` accounts for.
    #[serde(rename = "seen")]
    pub last_sequence_number: u64,
    /// The backlog limit applies only under this configuration version, since any change may stop events being held.
    pub config_version: u64,
    /// The backlog limit applies only before this time, when caps reset or the first held event expires.
    pub until: Time,
}

impl Record for EndpointBacklog {
    fn key(&self) -> Key {
        keys::backlog_key(&self.connection)
    }
}

impl Record for PollState {
    fn key(&self) -> Key {
        keys::poll_state_key(&self.connection)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        vec![keys::due_entry(self.due, &self.key())]
    }
}

impl Record for Snapshot {
    fn key(&self) -> Key {
        keys::snapshot_key(&self.ticket)
    }
}
