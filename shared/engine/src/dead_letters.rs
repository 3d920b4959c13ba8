//! Dead letters: messages that could not be handled, stored so that an admin can list, retry or discard them.

use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::queues::QueueDepth;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::delivery::Delivery;
use beckon_domain::util::text;
use beckon_domain::util::time::days;

use crate::caller::Caller;
use crate::outbox::Effect;
use crate::ports::{Index, MAX_RECEIVE_COUNT, OutgoingMessage, Queue, QueueSide, Queues, Range};
use crate::queue::message;
use crate::queue::message::WorkMessage;
use crate::storage::pagination::QueryPlan;
use crate::storage::records::DeadLetter;
use crate::storage::{Db, Partition, Record, Txn, keys};
use crate::{Error, Result};

/// Well within a claim's TTL, so that retrying an event cannot start its work twice.
const RETRY_WINDOW: Duration = days(21);
const RECEIVE_BATCH_SIZE: usize = 10;
/// Per tick, which keeps the tick well within its timeout.
const MAX_REDRIVE_BATCHES: usize = 200;
/// Per tick and queue.
const MAX_COLLECT_BATCHES: usize = 20;
const MAX_COUNTED_DEAD_LETTERS: usize = 1000;

/// What to do with the messages in a dead-letter queue.
#[derive(Clone, Copy)]
enum DrainAction {
    Redrive,
    Store,
}

pub struct DeadLetterService {
    pub(crate) db: Db,
    pub(crate) queues: Arc<dyn Queues>,
}

impl DeadLetterService {
    pub async fn list_dead_letters(&self, query: &ListQuery) -> Result<Page<DeadLetter>> {
        query.require_no_filters()?;
        self.db.read_page(&QueryPlan::from_partition(Partition::DeadLetter), query, Some).await
    }

    pub async fn get_queue_depth(&self, queue: Queue) -> Result<QueueDepth> {
        let stored_range = Range::new(keys::dead_letter_index_partition(queue), MAX_COUNTED_DEAD_LETTERS);
        let (pending_count, uncollected_count, stored) = tokio::join!(
            self.queues.get_depth(queue, QueueSide::Main),
            self.queues.get_depth(queue, QueueSide::DeadLetter),
            self.db.store().index_range(Index::State, stored_range),
        );
        Ok(QueueDepth { pending: pending_count?, dead: uncollected_count? + stored?.len() as u64 })
    }

    /// Sends the message to its queue again, and deletes the dead letter.
    pub async fn retry_dead_letter(&self, caller: &Caller, id: &str) -> Result<()> {
        let letter: DeadLetter = self.db.require_record(Partition::DeadLetter, "dead letter", id).await?;
        // A missing body means that an earlier retry sent the message and was then interrupted.
        if let Some(body) = self.db.blobs().get(&keys::dead_letter_blob_name(id)).await? {
            let body = String::from_utf8_lossy_owned(body);
            if let Ok(delivery) = message::decode::<Delivery>(&body)
                && delivery.received_at + RETRY_WINDOW < self.db.now()
            {
                return Err(Error::Conflict(format!(
                    "the event in dead letter {id} is over 21 days old, so it might start work twice"
                )));
            }
            if let Ok(WorkMessage::Effect(effect_id)) = message::decode(&body) {
                self.reactivate_effect(&effect_id).await?;
            }
            self.queues.send(letter.queue, vec![to_outgoing(&body)]).await?;
        }
        self.delete_dead_letter(&letter, caller.build_audit_entry("retry", "dead-letters", id)).await
    }

    pub async fn discard_dead_letter(&self, caller: &Caller, id: &str) -> Result<()> {
        let letter: DeadLetter = self.db.require_record(Partition::DeadLetter, "dead letter", id).await?;
        self.delete_dead_letter(&letter, caller.build_audit_entry("discard", "dead-letters", id)).await
    }

    /// Stores the message as a dead letter, unless the tick will send it again.
    pub(crate) async fn move_to_dead_letters(&self, queue: Queue, body: &str, error: &str) -> Result<()> {
        match message::decode::<WorkMessage>(body) {
            Ok(WorkMessage::Effect(id)) => self.mark_effect_dead(&id, queue, body, error).await,
            // Its item is still in the due index, so the tick sends it again, and `doctor` reports it as overdue.
            Ok(work_message) => {
                tracing::error!(pointer = ?work_message, error, "a due item could not be handled");
                Ok(())
            }
            Err(_) => self.store_dead_letter(queue, body, error).await,
        }
    }

    pub(crate) async fn store_dead_letter(&self, queue: Queue, body: &str, error: &str) -> Result<()> {
        let letter = self.store_dead_letter_body(queue, body, error).await?;
        self.db.store().put_all(vec![self.db.encode(&letter)]).await?;
        log_dead_letter(&letter);
        Ok(())
    }

    /// Sends messages that exceeded their receive count during an outage back to their queues. Returns whether more
    /// may remain.
    pub(crate) async fn redrive_dead_messages(&self) -> Result<bool> {
        let mut remaining_batches = MAX_REDRIVE_BATCHES;
        for &queue in Queue::ALL {
            remaining_batches -= self.drain_queue(queue, DrainAction::Redrive, remaining_batches).await?;
        }
        Ok(remaining_batches == 0)
    }

    /// Moves messages from the dead-letter queues into the store, which retains them for longer.
    pub(crate) async fn collect_dead_letters(&self) -> Result<()> {
        for &queue in Queue::ALL {
            self.drain_queue(queue, DrainAction::Store, MAX_COLLECT_BATCHES).await?;
        }
        Ok(())
    }

    /// Receives, handles and acknowledges up to `max_batches` from the dead-letter queue. Returns the batch count.
    async fn drain_queue(&self, queue: Queue, action: DrainAction, max_batches: usize) -> Result<usize> {
        for batch_count in 0..max_batches {
            let batch = self.queues.receive(queue, QueueSide::DeadLetter, RECEIVE_BATCH_SIZE).await?;
            if batch.is_empty() {
                return Ok(batch_count);
            }
            match action {
                DrainAction::Redrive => {
                    self.queues.send(queue, batch.iter().map(|message| to_outgoing(&message.body)).collect()).await?;
                }
                DrainAction::Store => {
                    let error = format!("it failed {MAX_RECEIVE_COUNT} times; the log has the causes");
                    for message in &batch {
                        self.move_to_dead_letters(queue, &message.body, &error).await?;
                    }
                }
            }
            let receipts = batch.into_iter().map(|message| message.receipt).collect();
            self.queues.acknowledge(queue, QueueSide::DeadLetter, receipts).await?;
        }
        Ok(max_batches)
    }

    /// An effect gets one dead letter, however many messages name it.
    async fn mark_effect_dead(&self, id: &str, queue: Queue, body: &str, error: &str) -> Result<()> {
        let mut txn = self.db.begin();
        match read_active_effect(&mut txn, id).await {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(()),
            Err(Error::Corrupt(_)) => return self.store_dead_letter(queue, body, error).await,
            Err(error) => return Err(error),
        }
        let letter = self.store_dead_letter_body(queue, body, error).await?;
        let is_stored = txn
            .run(async |txn| {
                let Some(mut effect) = read_active_effect(txn, id).await? else { return Ok(false) };
                effect.mark_dead(txn.now);
                txn.put(&effect);
                txn.put(&letter);
                Ok(true)
            })
            .await?;
        if is_stored {
            log_dead_letter(&letter);
        }
        Ok(())
    }

    /// Writes the body's blob, and returns the record for the caller to write.
    async fn store_dead_letter_body(&self, queue: Queue, body: &str, error: &str) -> Result<DeadLetter> {
        let letter = DeadLetter {
            id: self.db.new_id(),
            queue,
            at: self.db.now(),
            error: text::to_single_line(error, 500),
            excerpt: text::to_single_line(body, 400),
        };
        self.db.blobs().put(&keys::dead_letter_blob_name(&letter.id), body.into()).await?;
        Ok(letter)
    }

    async fn reactivate_effect(&self, id: &str) -> Result<()> {
        self.db
            .transact(async |txn| {
                if let Some(mut effect) = txn.get::<Effect>(keys::effect_key(id)).await? {
                    effect.reactivate(txn.now);
                    txn.put(&effect);
                }
                Ok(())
            })
            .await
    }

    /// Deletes the blob first, because an erasure can find it only through its record.
    async fn delete_dead_letter(&self, letter: &DeadLetter, audit_entry: AuditEntry) -> Result<()> {
        self.db.blobs().delete_prefix(&keys::dead_letter_blob_name(&letter.id)).await?;
        self.db
            .transact(async |txn| {
                txn.delete(letter.key());
                txn.append_audit_entry(audit_entry);
                Ok(())
            })
            .await
    }
}

pub async fn read_active_effect(txn: &mut Txn<'_>, id: &str) -> Result<Option<Effect>> {
    Ok(txn.get::<Effect>(keys::effect_key(id)).await?.filter(|effect| !effect.is_dead()))
}

fn log_dead_letter(letter: &DeadLetter) {
    tracing::error!(queue = %letter.queue, id = letter.id, error = letter.error, "dead letter");
}

/// An event keeps its connection's message group.
fn to_outgoing(body: &str) -> OutgoingMessage {
    let group = message::decode::<Delivery>(body).ok().map(|delivery| delivery.connection);
    OutgoingMessage { body: body.to_owned(), group, ..OutgoingMessage::default() }
}
