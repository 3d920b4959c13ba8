//! Records of background processing: effects, dead letters, circuit breakers and uptime.

use beckon_domain::Time;
use beckon_domain::circuit_breaker::CircuitBreaker;
use beckon_domain::uptime::Uptime;
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::outbox::Effect;
use crate::ports::{BLOB_TTL, Index, Key, Queue};
use crate::storage::{Partition, Record, Retention, keys};

impl Record for Effect {
    fn key(&self) -> Key {
        keys::effect_key(&self.id)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        Vec::from_iter(self.resend_at.map(|resend_at| keys::due_entry(resend_at, &self.key())))
    }

    /// A dead effect expires with its dead letter.
    fn expires_at(&self, _: Retention) -> Option<Time> {
        self.is_dead().then_some(self.due_at + BLOB_TTL)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    pub id: String,
    pub queue: Queue,
    pub at: Time,
    pub error: String,
    /// The start of the message body.
    pub excerpt: String,
}

impl Record for DeadLetter {
    fn key(&self) -> Key {
        Key::new(Partition::DeadLetter, &self.id)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        vec![(Index::State, Key::new(keys::dead_letter_index_partition(self.queue), &self.id))]
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.at + BLOB_TTL)
    }
}

impl Record for CircuitBreaker {
    fn key(&self) -> Key {
        keys::circuit_breaker_key(&self.destination)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.last_failure_at + days(1))
    }
}

impl Record for Uptime {
    fn key(&self) -> Key {
        keys::uptime_key()
    }
}
