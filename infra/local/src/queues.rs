//! The queue port on SQLite. It has its own database file, so that a webhook never waits for the store's commits.
//!
//! In-flight state is kept only in memory, so after a restart all in-flight messages are redelivered immediately.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::util::time::backoff;
use beckon_engine::lock;
use beckon_engine::ports::{Clock, IncomingMessage, MAX_RECEIVE_COUNT, OutgoingMessage, Queue, QueueSide, Queues};
use rusqlite::{Connection, OptionalExtension, Row};
use tokio::sync::Notify;

use crate::crash_counts::load_crash_counts;
use crate::database::{Database, compress_body, decompress_body, open_reader};
use crate::fair_queue::{FairQueue, Message};

/// How long a received message stays hidden, unless its consumer reports a failure earlier.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(180);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(4);
const MAX_WAIT: Duration = Duration::from_secs(1);
/// The `visible_at` of a message that has no delay.
const VISIBLE_IMMEDIATELY: i64 = 0;

pub struct SqliteQueues {
    pub database: Database,
    clock: Arc<dyn Clock>,
    states: HashMap<(Queue, QueueSide), Arc<QueueState>>,
    /// Ids are never reused, so a late acknowledgement cannot delete another message.
    last_id: AtomicI64,
    /// Messages up to this id were queued before the process started.
    last_id_at_startup: i64,
    /// Hidden from [`Queues::receive`] at first, oldest first.
    pub crash_suspects: Vec<CrashSuspect>,
}

/// A message that was in flight when the process exited.
pub struct CrashSuspect {
    pub queue: Queue,
    pub id: i64,
    pub crash_count: u32,
}

#[derive(Default)]
struct QueueState {
    messages: Mutex<FairQueue>,
    arrivals: Notify,
}

/// A row of the `messages` table, without its queue and body.
#[derive(Clone)]
struct MessageRow {
    sender: String,
    message: Message,
    /// In Unix milliseconds, or [`VISIBLE_IMMEDIATELY`].
    visible_at: i64,
}

impl QueueState {
    fn enqueue(&self, row: MessageRow) {
        match row.visible_at {
            VISIBLE_IMMEDIATELY => lock(&self.messages).push(row.sender, row.message),
            millis => lock(&self.messages).hide(row.message, Time::from_millis(millis)),
        }
        self.arrivals.notify_one();
    }
}

fn format_queue_name(queue: Queue, side: QueueSide) -> String {
    format!("{queue}{}", if side == QueueSide::DeadLetter { "-dead" } else { "" })
}

impl SqliteQueues {
    pub fn open(path: &Path, clock: Arc<dyn Clock>) -> Result<Self> {
        let database = Database::open(path, include_str!("queues.sql"))?;
        let sides = Queue::ALL.iter().flat_map(|&queue| [(queue, QueueSide::Main), (queue, QueueSide::DeadLetter)]);
        let states: HashMap<_, Arc<QueueState>> = sides.map(|side| (side, Arc::default())).collect();
        let queues_by_name: HashMap<_, _> =
            states.keys().map(|&(queue, side)| (format_queue_name(queue, side), (queue, side))).collect();
        let crash_counts = load_crash_counts(path)?;
        let mut crash_suspects = Vec::new();
        let mut last_id = 0;
        let db = open_reader(path)?;
        let mut select = db.prepare("SELECT id, queue, sender, visible_at, size FROM messages ORDER BY id")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let id = row.get(0)?;
            let queue_name = row.get_ref(1)?.as_str()?;
            let &(queue, side) = queues_by_name
                .get(queue_name)
                .with_context(|| format!("message {id} is on an unknown queue `{queue_name}`"))?;
            let mut visible_at = row.get(3)?;
            if let Some(&crash_count) = crash_counts.get(&id).filter(|_| side == QueueSide::Main) {
                crash_suspects.push(CrashSuspect { queue, id, crash_count });
                visible_at = (clock.now() + VISIBILITY_TIMEOUT).millis();
            }
            let message = Message { id, size: row.get(4)?, receive_count: 0 };
            states[&(queue, side)].enqueue(MessageRow { sender: row.get(2)?, message, visible_at });
            last_id = id;
        }
        Ok(Self { database, clock, states, last_id: last_id.into(), last_id_at_startup: last_id, crash_suspects })
    }

    /// The ids of the `messages` that were queued before the process started.
    pub fn get_ids_from_before_startup(&self, messages: &[IncomingMessage]) -> Vec<i64> {
        let ids = messages.iter().filter_map(|message| message.receipt.parse().ok());
        ids.filter(|id| *id <= self.last_id_at_startup).collect()
    }

    /// Omits messages that have been acknowledged.
    pub async fn read_messages(&self, ids: Vec<i64>) -> Result<Vec<IncomingMessage>> {
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached("SELECT body FROM messages WHERE id = ?")?;
            let messages = ids.iter().map(|id| {
                // A corrupt body is returned as is, so that it becomes a dead letter and blocks no other message.
                let body = |row: &Row<'_>| {
                    decompress_body(row, 0)
                        .or_else(|_| Ok(String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into_owned()))
                };
                select
                    .query_row([id], |row| body(row).map(|body| IncomingMessage { receipt: id.to_string(), body }))
                    .optional()
            });
            messages.filter_map(Result::transpose).collect()
        };
        self.database.read(read).await
    }

    fn lock_queue(&self, queue: Queue, side: QueueSide) -> MutexGuard<'_, FairQueue> {
        lock(&self.states[&(queue, side)].messages)
    }

    /// Waits until a message arrives or becomes due, for at most [`MAX_WAIT`].
    pub async fn wait_for_messages(&self, queue: Queue) {
        let next_visible_time = self.lock_queue(queue, QueueSide::Main).get_next_visible_time();
        let timeout = next_visible_time.map_or(MAX_WAIT, |time| time.since(self.clock.now()).min(MAX_WAIT));
        let arrival = self.states[&(queue, QueueSide::Main)].arrivals.notified();
        let _ = tokio::time::timeout(timeout, arrival).await;
    }

    /// Makes a failed message visible again after a backoff, which is at most the visibility timeout.
    pub fn schedule_retry(&self, queue: Queue, receipt: &str) {
        let mut messages = self.lock_queue(queue, QueueSide::Main);
        if let Some(message) = receipt.parse().ok().and_then(|id| messages.remove_hidden(id)) {
            let delay = backoff(message.receive_count, FIRST_RETRY_DELAY, VISIBILITY_TIMEOUT);
            messages.hide(message, self.clock.now() + delay);
        }
    }

    async fn move_to_dead_letter_queue(&self, queue: Queue, exhausted: Vec<Message>) -> Result<()> {
        let ids: Vec<_> = exhausted.iter().map(|message| message.id).collect();
        let main_state = self.states[&(queue, QueueSide::Main)].clone();
        let dead_letter_state = self.states[&(queue, QueueSide::DeadLetter)].clone();
        let update = "UPDATE messages SET queue = ?, visible_at = 0 WHERE id = ?";
        let write = move |db: &Connection| {
            ids.iter()
                .try_for_each(|id| db.execute(update, (format_queue_name(queue, QueueSide::DeadLetter), id)).map(drop))
        };
        let on_commit = move || {
            for message in exhausted {
                dead_letter_state.enqueue(MessageRow {
                    sender: String::new(),
                    message,
                    visible_at: VISIBLE_IMMEDIATELY,
                });
                lock(&main_state.messages).remove_hidden(message.id);
            }
        };
        self.database.write_with_callback(write, on_commit).await
    }
}

#[async_trait]
impl Queues for SqliteQueues {
    async fn send(&self, queue: Queue, messages: Vec<OutgoingMessage>) -> Result<()> {
        messages.iter().try_for_each(OutgoingMessage::validate)?;
        let now = self.clock.now();
        let mut rows = Vec::new();
        let mut bodies = Vec::new();
        for OutgoingMessage { body, group, delay } in messages {
            let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
            rows.push(MessageRow {
                sender: group.unwrap_or_default(),
                message: Message { id, size: body.len() as u32, receive_count: 0 },
                visible_at: if delay.is_zero() { VISIBLE_IMMEDIATELY } else { (now + delay).millis() },
            });
            bodies.push(compress_body(&body));
        }
        let rows_to_insert = rows.clone();
        let write = move |db: &Connection| {
            let mut insert = db.prepare_cached("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?)")?;
            for (MessageRow { sender, message, visible_at }, body) in rows_to_insert.iter().zip(&bodies) {
                insert.execute((message.id, queue.as_str(), sender, visible_at, message.size, body))?;
            }
            Ok(())
        };
        let state = self.states[&(queue, QueueSide::Main)].clone();
        let on_commit = move || rows.into_iter().for_each(|row| state.enqueue(row));
        self.database.write_with_callback(write, on_commit).await
    }

    async fn receive(&self, queue: Queue, side: QueueSide, max_count: usize) -> Result<Vec<IncomingMessage>> {
        let now = self.clock.now();
        let taken = self.lock_queue(queue, side).take_batch(max_count, now, now + VISIBILITY_TIMEOUT);
        let (exhausted, batch): (Vec<_>, Vec<_>) =
            taken.into_iter().partition(|message| side == QueueSide::Main && message.receive_count > MAX_RECEIVE_COUNT);
        if !exhausted.is_empty() {
            self.move_to_dead_letter_queue(queue, exhausted).await?;
        }
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        self.read_messages(batch.iter().map(|message| message.id).collect()).await
    }

    async fn acknowledge(&self, queue: Queue, side: QueueSide, receipts: Vec<String>) -> Result<()> {
        let ids = receipts.iter().map(|receipt| receipt.parse()).collect::<Result<Vec<i64>, _>>()?;
        let ids_to_delete = ids.clone();
        let write = move |db: &Connection| {
            let mut delete = db.prepare_cached("DELETE FROM messages WHERE id = ? AND queue = ?")?;
            let queue_name = format_queue_name(queue, side);
            ids_to_delete.iter().try_for_each(|id| delete.execute((id, &queue_name)).map(drop))
        };
        let state = self.states[&(queue, side)].clone();
        let on_commit = move || {
            for id in ids {
                lock(&state.messages).remove_hidden(id);
            }
        };
        self.database.write_with_callback(write, on_commit).await
    }

    async fn get_depth(&self, queue: Queue, side: QueueSide) -> Result<u64> {
        Ok(self.lock_queue(queue, side).len() as u64)
    }

    async fn check_writable(&self, _: Queue) -> Result<()> {
        self.database.probe_write().await
    }
}
