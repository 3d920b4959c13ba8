//! Records in a ticket's partition: its state, its dependent tasks, and semaphores with their waiters.

use beckon_domain::Time;
use beckon_domain::id::{JobId, TaskId, TicketId};
use beckon_domain::job::concurrency::SemaphoreState;
use beckon_domain::ticket_state::TicketState;
use serde::{Deserialize, Serialize};

use crate::ports::Key;
use crate::storage::{Record, Retention, keys};

impl Record for TicketState {
    fn key(&self) -> Key {
        keys::ticket_state_key(&self.ticket)
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        (self.task.is_none() && self.run.is_none()).then_some(self.touched_at + retention.work)
    }
}

/// Records that `ticket` blocks `task`.
#[derive(Serialize, Deserialize)]
pub struct Dependent {
    pub ticket: TicketId,
    pub task: TaskId,
}

impl Record for Dependent {
    fn key(&self) -> Key {
        let sort_key = format!("{}{}", keys::DEPENDENT_PREFIX, keys::format_id(self.task));
        Key::new(keys::ticket_partition(&self.ticket), sort_key)
    }
}

impl Record for SemaphoreState {
    fn key(&self) -> Key {
        keys::semaphore_key(&self.scope)
    }
}

/// A blocked job's entry in a semaphore's wait queue. It is an item because an index is eventually consistent, and
/// could omit the job when the semaphore is released.
#[derive(Serialize, Deserialize)]
pub struct SemaphoreWaiter {
    #[serde(rename = "gate")]
    pub scope: String,
    #[serde(rename = "lane")]
    pub queue_name: String,
    /// A later step of a run sorts before new work.
    #[serde(rename = "begun")]
    pub is_run_started: bool,
    pub job: JobId,
}

impl Record for SemaphoreWaiter {
    fn key(&self) -> Key {
        let priority = u8::from(!self.is_run_started);
        let sort_key = format!("{}{}/{priority}{}", keys::WAITER_PREFIX, self.queue_name, keys::format_id(self.job));
        Key::new(keys::ticket_partition(&self.scope), sort_key)
    }
}
