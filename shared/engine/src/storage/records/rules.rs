//! Records that belong to a rule: held events, debounce windows, its timer, its state and its active work.

use beckon_domain::Time;
use beckon_domain::delivery::held::{DebounceWindow, HeldEvent};
use beckon_domain::delivery::outcome::StartedWork;
use beckon_domain::rule::state::RuleState;
use serde::{Deserialize, Serialize};

use crate::ports::{Index, Key};
use crate::storage::{Partition, Record, Retention, keys};

impl Record for HeldEvent {
    fn key(&self) -> Key {
        keys::held_event_key(&self.connection, &self.delivery, &self.rule)
    }

    /// The state index lists the held events of all connections under one constant value.
    fn index_entries(&self) -> Vec<(Index, Key)> {
        let values = [(Index::State, Some(Partition::Held.as_str())), (Index::Rule, Some(&*self.rule))];
        keys::build_index_entries(&Key::new(Partition::Held, self.key().sort), values)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.expires_at)
    }
}

impl Record for DebounceWindow {
    fn key(&self) -> Key {
        keys::debounce_window_key(&self.subject, &self.rule)
    }
}

/// The next scheduled time of a rule, across all of its schedules.
#[derive(Serialize, Deserialize)]
pub struct Timer {
    pub rule: String,
    pub next: Time,
}

impl Record for Timer {
    fn key(&self) -> Key {
        keys::timer_key(&self.rule)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        vec![keys::due_entry(self.next, &self.key())]
    }
}

/// A rule's key-value state.
#[derive(Default, Serialize, Deserialize)]
pub struct RuleStateRecord {
    /// The [`keys::rule_partition`].
    #[serde(rename = "part")]
    pub partition: String,
    #[serde(rename = "memory")]
    pub state: RuleState,
}

impl Record for RuleStateRecord {
    fn key(&self) -> Key {
        Key::new(&self.partition, "state")
    }
}

/// The starts that were unfinished when last checked. It is stored only where a limit or a schedule depends on it.
#[derive(Serialize, Deserialize)]
pub struct ActiveWork {
    /// The [`keys::rule_partition`], or the partition for the account's limit.
    #[serde(rename = "part")]
    pub partition: String,
    #[serde(rename = "work")]
    pub starts: Vec<ActiveStart>,
}

impl ActiveWork {
    pub fn new(partition: String) -> Self {
        Self { partition, starts: Vec::new() }
    }
}

impl Record for ActiveWork {
    fn key(&self) -> Key {
        Key::new(&self.partition, "going")
    }
}

/// Stored as a two-element array.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "(Time, StartedWork)", into = "(Time, StartedWork)")]
pub struct ActiveStart {
    pub started_at: Time,
    pub work: StartedWork,
}

impl From<(Time, StartedWork)> for ActiveStart {
    fn from((started_at, work): (Time, StartedWork)) -> Self {
        Self { started_at, work }
    }
}

impl From<ActiveStart> for (Time, StartedWork) {
    fn from(start: ActiveStart) -> Self {
        (start.started_at, start.work)
    }
}
