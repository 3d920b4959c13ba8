//! Item keys, index keys and blob names. `docs/architecture.md` has them as a table.

use beckon_domain::Time;
use beckon_domain::config::resources::{Resource, ResourceKind, Rule, Saved};
use beckon_domain::delivery::outcome::StartedWork;
use beckon_domain::id::{JobId, PullRequestId, RequestId, RunId, TaskId};
use beckon_domain::job::concurrency::ConcurrencyScope;
use beckon_domain::report::Subject;
use beckon_domain::spend::Dimension;

use super::Partition;
use crate::ports::{Index, IndexEntry, Key, Queue};

pub const CHARGE_PARTITION: &str = "spend/charge";
/// The partition of the wake index that lists every item with a due time, earliest first.
pub const DUE_PARTITION: &str = "due";

// Sort keys and their prefixes in a ticket's partition.
pub const SNAPSHOT_SORT_KEY: &str = "snapshot";
pub const TICKET_STATE_SORT_KEY: &str = "dossier";
pub const CLAIM_PREFIX: &str = "claim/";
pub const DEPENDENT_PREFIX: &str = "blocks/";
pub const WAITER_PREFIX: &str = "wait/";

// Sort key prefixes in the token partition.
pub const TOKEN_NAME_PREFIX: &str = "name/";
pub const TOKEN_HASH_PREFIX: &str = "hash/";

// Sort keys and their prefixes in a workspace's partition.
pub const PERMIT_COUNTER_SORT_KEY: &str = "gate";
pub const PERMIT_PREFIX: &str = "slot/";
pub const WAIT_QUEUE_PREFIX: &str = "line/";

/// A counter that allocates sequential ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum IdSeries {
    Job,
    Task,
    Run,
    PullRequest,
    Request,
    Alert,
}

/// Pads `id` with zeros, so that sort keys are in numeric order.
pub fn format_id(id: impl Into<u64>) -> String {
    format!("{:012}", id.into())
}

pub fn due_entry(due_at: Time, item_key: &Key) -> (Index, Key) {
    let sort_key = format!("{}/{}/{}", due_at.to_sort_key(), item_key.partition, item_key.sort);
    (Index::Wake, Key::new(DUE_PARTITION, sort_key))
}

/// The inverse of [`due_entry`].
pub fn parse_due_time(entry: &IndexEntry) -> Time {
    Time::from_millis(entry.sort.split('/').next().and_then(|millis| millis.parse().ok()).unwrap_or(0))
}

/// The partition of the wake index that lists a job queue's leasable jobs, oldest first.
pub fn ready_partition(queue_name: &str) -> String {
    format!("ready/{queue_name}")
}

/// The partition of `index` that lists the records of `partition` whose state, rule or ticket key is `value`.
pub fn index_partition(partition: impl std::fmt::Display, index: Index, value: &str) -> String {
    match index {
        Index::Ticket => format!("{partition}/{}", value.to_uppercase()),
        _ => format!("{partition}/{value}"),
    }
}

/// Builds an index entry for each value that is set and not empty.
pub fn build_index_entries<const N: usize>(item_key: &Key, values: [(Index, Option<&str>); N]) -> Vec<(Index, Key)> {
    let build_entry = |(index, value): (Index, Option<&str>)| {
        let partition = index_partition(&item_key.partition, index, value.filter(|value| !value.is_empty())?);
        Some((index, Key::new(partition, &item_key.sort)))
    };
    values.into_iter().filter_map(build_entry).collect()
}

pub fn id_counter_key(series: IdSeries) -> Key {
    Key::new(Partition::Counter, <&str>::from(series))
}

pub fn daily_starts_key(day: i64) -> Key {
    Key::new(Partition::Counter, format!("starts/{day}"))
}

pub fn config_head_key() -> Key {
    Key::new(Partition::Config, "head")
}

pub fn resource_key(kind: ResourceKind, name: &str) -> Key {
    Key::new(Partition::from(kind), name)
}

pub fn effect_key(id: &str) -> Key {
    Key::new(Partition::Effect, id)
}

pub fn uptime_key() -> Key {
    Key::new(Partition::Tick, "uptime")
}

pub fn circuit_breaker_key(destination: &str) -> Key {
    Key::new(Partition::Destination, destination)
}

pub fn idempotency_key(key_hash: &str) -> Key {
    Key::new(Partition::Idempotency, key_hash)
}

pub fn garbage_collection_key() -> Key {
    Key::new(Partition::Config, "garbage_collection")
}

/// Includes `created_at`, so a resource that is deleted and created again has a new revision history.
pub fn revision_partition<T: Resource>(saved: &Saved<T>) -> String {
    Partition::Revision.join(format_args!("{}/{}/{}", T::KIND, saved.name, saved.created_at.millis()))
}

pub fn token_name_key(name: &str) -> Key {
    Key::new(Partition::Token, format!("{TOKEN_NAME_PREFIX}{name}"))
}

pub fn token_hash_key(hash: &str) -> Key {
    Key::new(Partition::Token, format!("{TOKEN_HASH_PREFIX}{hash}"))
}

pub fn session_key(hash: &str) -> Key {
    Key::new(Partition::Token, format!("visit/{hash}"))
}

pub fn rejection_key(connection: &str) -> Key {
    Key::new(Partition::Rejection, connection)
}

pub fn last_event_key(connection: &str) -> Key {
    Key::new(Partition::LastEvent, connection)
}

pub fn poll_state_key(connection: &str) -> Key {
    Key::new(Partition::PollState, connection)
}

pub fn backlog_key(connection: &str) -> Key {
    Key::new(Partition::EndpointBacklog, connection)
}

/// The counter that assigns sequence numbers to an endpoint's events.
pub fn backlog_counter_key(connection: &str) -> Key {
    Key::new(Partition::EndpointBacklog.join("count"), connection)
}

pub fn delivery_key(delivery_id: &str) -> Key {
    Key::new(Partition::Delivery, delivery_id)
}

pub fn held_partition(connection: &str) -> String {
    Partition::Held.join(connection)
}

pub fn held_event_key(connection: &str, delivery_id: &str, rule: &str) -> Key {
    Key::new(held_partition(connection), format!("{delivery_id}/{rule}"))
}

pub fn timer_key(rule: &str) -> Key {
    Key::new(Partition::Timer, rule)
}

pub fn ticket_partition(identity: &str) -> String {
    Partition::Ticket.join(identity)
}

pub fn claim_key(identity: &str, event_key: &str) -> Key {
    Key::new(ticket_partition(identity), format!("{CLAIM_PREFIX}{event_key}"))
}

pub fn ticket_state_key(identity: &str) -> Key {
    Key::new(ticket_partition(identity), TICKET_STATE_SORT_KEY)
}

pub fn snapshot_key(identity: &str) -> Key {
    Key::new(ticket_partition(identity), SNAPSHOT_SORT_KEY)
}

pub fn debounce_window_key(identity: &str, rule: &str) -> Key {
    Key::new(ticket_partition(identity), format!("burst/{rule}"))
}

pub fn semaphore_key(scope: &ConcurrencyScope) -> Key {
    Key::new(ticket_partition(&scope.to_key()), "turn")
}

pub fn conversation_key(conversation: &str, person: &str) -> Key {
    Key::new(ticket_partition(conversation), format!("ask/{person}"))
}

pub fn last_reply_key(conversation: &str) -> Key {
    Key::new(ticket_partition(conversation), "reply")
}

pub fn job_key(id: JobId) -> Key {
    Key::new(Partition::Job, format_id(id))
}

pub fn task_key(id: TaskId) -> Key {
    Key::new(Partition::Task, format_id(id))
}

pub fn run_key(id: RunId) -> Key {
    Key::new(Partition::Run, format_id(id))
}

pub fn pull_request_key(id: PullRequestId) -> Key {
    Key::new(Partition::PullRequest, format_id(id))
}

pub fn request_key(id: RequestId) -> Key {
    Key::new(Partition::Request, format_id(id))
}

/// The keys of the jobs, the task and the run in `started`.
pub fn list_work_keys(started: &StartedWork) -> impl Iterator<Item = Key> {
    started.jobs.iter().copied().map(job_key).chain(started.task.map(task_key)).chain(started.run.map(run_key))
}

pub fn workspace_partition(workspace: &str) -> String {
    Partition::Pool.join(workspace)
}

pub fn transcript_partition(job_id: JobId) -> String {
    Partition::Transcript.join(job_id)
}

pub fn report_partition(subject: Subject) -> String {
    Partition::Report.join(match subject {
        Subject::Run(id) => Partition::Run.join(id),
        Subject::Request(id) => Partition::Request.join(id),
        Subject::Task(id) => Partition::Task.join(id),
        Subject::Job(id) => Partition::Job.join(id),
        Subject::Alert(id) => format!("alert/{id}"),
    })
}

/// Includes `created_at`, so a rule that is deleted and created again has a new log.
pub fn rule_log_partition(rule: &Saved<Rule>) -> String {
    Partition::RuleLog.join(format_args!("{}/{}", rule.name, rule.created_at.millis()))
}

pub fn rule_log_key(rule: &Saved<Rule>, entry_id: &str) -> Key {
    Key::new(rule_log_partition(rule), entry_id)
}

/// The partition of a rule's statistics and state.
pub fn rule_partition(rule: &Saved<Rule>) -> String {
    Partition::RuleData.join(format_args!("{}/{}", rule.name, rule.created_at.millis()))
}

pub fn spend_totals_partition(month: &str, dimension: Dimension) -> String {
    Partition::Spend.join(format_args!("{month}/{dimension}"))
}

/// The partition of the state index that lists the dead letters of `queue`.
pub fn dead_letter_index_partition(queue: Queue) -> String {
    Partition::DeadLetter.join(queue)
}

/// The blob with an untruncated event or an unreadable body. `payload_id` is a delivery id or a [`task_payload_id`].
pub fn payload_blob_name(payload_id: &str) -> String {
    format!("payloads/{payload_id}")
}

/// The id of the payload with the full text of a task's ticket, as last fetched from its tracker.
pub fn task_payload_id(task_id: TaskId) -> String {
    format!("task/{}", format_id(task_id))
}

pub fn job_blob_prefix(job_id: JobId) -> String {
    format!("work/{job_id}/")
}

pub fn job_blob_name(job_id: JobId, epoch: u32, name: &str) -> String {
    format!("{}{epoch}/{name}", job_blob_prefix(job_id))
}

pub fn dead_letter_blob_name(id: &str) -> String {
    format!("dead/{id}")
}

pub fn backtest_blob_name(page_id: &str) -> String {
    format!("backtests/{page_id}")
}

pub fn deferred_items_blob_name(id: &str) -> String {
    format!("plans/{id}")
}
