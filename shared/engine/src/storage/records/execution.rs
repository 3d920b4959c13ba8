//! Records of work: jobs, tasks, runs, pull requests, run permits, transcripts and idempotency keys.

use std::time::Duration;

use beckon_api_types::runner::TranscriptChunk;
use beckon_domain::Time;
use beckon_domain::delivery::outcome::Outcome;
use beckon_domain::id::{JobId, RunId, TaskId};
use beckon_domain::job::Job;
use beckon_domain::playbook::assignment::Assignment;
use beckon_domain::playbook::run::Run;
use beckon_domain::playbook::task::{QueuePosition, Task};
use beckon_domain::pull_request::PullRequest;
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};

use crate::ports::{BLOB_TTL, Index, Key};
use crate::storage::{Partition, Record, Retention, keys};

const IDEMPOTENCY_KEY_TTL: Duration = days(7);

impl Record for Job {
    fn key(&self) -> Key {
        keys::job_key(self.id)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        let key = self.key();
        let values = [
            (Index::State, Some(self.state.as_str())),
            (Index::Rule, self.spec.origin.rule.as_deref()),
            (Index::Ticket, self.spec.ticket.as_ref().map(|ticket| ticket.key.as_str())),
        ];
        let mut entries = keys::build_index_entries(&key, values);
        entries.extend(self.get_deadline().map(|deadline| keys::due_entry(deadline, &key)));
        if self.is_ready() {
            entries.push((Index::Wake, Key::new(keys::ready_partition(&self.get_queue_name()), key.sort)));
        }
        entries
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        self.finished_at.map(|finished_at| finished_at + retention.work)
    }
}

fn build_work_index_entries(key: &Key, state: &str, assignment: &Assignment) -> Vec<(Index, Key)> {
    let values = [
        (Index::State, Some(state)),
        (Index::Rule, assignment.origin.rule.as_deref()),
        (Index::Ticket, Some(assignment.ticket.key.as_str())),
    ];
    keys::build_index_entries(key, values)
}

impl Record for Task {
    fn key(&self) -> Key {
        keys::task_key(self.id)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        build_work_index_entries(&self.key(), self.state.as_str(), &self.assignment)
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        self.finished_at.map(|finished_at| finished_at + retention.work)
    }
}

impl Record for Run {
    fn key(&self) -> Key {
        keys::run_key(self.id)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        let mut entries = build_work_index_entries(&self.key(), self.state().as_str(), &self.assignment);
        entries.extend(self.get_deadline().map(|deadline| keys::due_entry(deadline, &self.key())));
        entries
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        self.finished_at.map(|finished_at| finished_at + retention.work)
    }
}

impl Record for PullRequest {
    fn key(&self) -> Key {
        keys::pull_request_key(self.id)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        let key = self.key();
        let values = [
            (Index::State, Some(self.state.into())),
            (Index::Rule, self.rule.as_deref()),
            (Index::Ticket, self.ticket.as_ref().map(|ticket| ticket.key.as_str())),
        ];
        let mut entries = keys::build_index_entries(&key, values);
        entries.extend(self.is_open().then(|| keys::due_entry(self.schedule.due_at, &key)));
        entries
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        self.finished_at.map(|finished_at| finished_at + retention.work)
    }
}

#[derive(Serialize, Deserialize)]
pub struct TranscriptRecord {
    pub job: JobId,
    pub at: Time,
    #[serde(rename = "passage")]
    pub chunk: TranscriptChunk,
}

impl Record for TranscriptRecord {
    fn key(&self) -> Key {
        Key::new(keys::transcript_partition(self.job), format!("{:06}.{:06}", self.chunk.epoch, self.chunk.part))
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.at + BLOB_TTL)
    }
}

/// Incremented whenever an admin adds a blocker, so that two concurrent additions cannot form an undetected cycle.
#[derive(Default, Serialize, Deserialize)]
pub struct BlockerEditCounter(pub u64);

impl Record for BlockerEditCounter {
    fn key(&self) -> Key {
        Key::new(Partition::Pool, "edits")
    }
}

/// An optimistic lock: incremented for each permit granted under `max_runs`, so that concurrent grants conflict.
#[derive(Serialize, Deserialize)]
pub struct RunPermitCounter {
    workspace: String,
    #[serde(rename = "taken")]
    pub granted_count: u64,
}

impl RunPermitCounter {
    pub fn new(workspace: &str) -> Self {
        Self { workspace: workspace.to_owned(), granted_count: 0 }
    }
}

impl Record for RunPermitCounter {
    fn key(&self) -> Key {
        Key::new(keys::workspace_partition(&self.workspace), keys::PERMIT_COUNTER_SORT_KEY)
    }
}

#[derive(Serialize, Deserialize)]
pub struct RunPermit {
    pub workspace: String,
    pub run: RunId,
}

impl Record for RunPermit {
    fn key(&self) -> Key {
        let sort_key = format!("{}{}", keys::PERMIT_PREFIX, keys::format_id(self.run));
        Key::new(keys::workspace_partition(&self.workspace), sort_key)
    }
}

/// An entry in a workspace's wait queue for run permits. It is an item because an index is eventually consistent, and
/// could omit the entry when a permit is released.
#[derive(Serialize, Deserialize)]
pub struct WaitQueueEntry {
    #[serde(rename = "place")]
    pub position: QueuePosition,
    #[serde(rename = "who")]
    pub waiter: PermitWaiter,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermitWaiter {
    Run(RunId),
    Task(TaskId),
}

impl Record for WaitQueueEntry {
    fn key(&self) -> Key {
        let sort_key = format!("{}{}", keys::WAIT_QUEUE_PREFIX, self.position.rank);
        Key::new(keys::workspace_partition(&self.position.workspace), sort_key)
    }
}

/// The outcome of the first request with an `Idempotency-Key`.
#[derive(Serialize, Deserialize)]
pub struct IdempotencyRecord {
    #[serde(rename = "key")]
    pub key_hash: String,
    #[serde(rename = "request")]
    pub request_hash: String,
    pub at: Time,
    pub outcome: Outcome,
}

impl Record for IdempotencyRecord {
    fn key(&self) -> Key {
        keys::idempotency_key(&self.key_hash)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.at + IDEMPOTENCY_KEY_TTL)
    }
}
