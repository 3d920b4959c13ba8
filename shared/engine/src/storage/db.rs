//! Reading records, generating ids, and notifying workers and runners of a commit.

use std::sync::{Arc, Mutex};

use beckon_domain::Time;
use beckon_domain::util::validation::has_identifier_length;
use tokio::sync::Notify;
use uuid::{ContextV7, Timestamp, Uuid};

use super::config_cache::ConfigCache;
use super::{IdSeries, Record, Retention, decode, keys};
use crate::format::{FORMAT, to_json};
use crate::outbox::Effect;
use crate::ports::{Blobs, Clock, CounterResult, CounterUpdate, Index, Item, Key, Range, Store};
use crate::queue::QueueSender;
use crate::util::lock;
use crate::{Error, Result};

/// A handle to the table and the blob store. Clones share their caches. It cannot reach a provider.
#[derive(Clone)]
pub struct Db {
    store: Arc<dyn Store>,
    blobs: Arc<dyn Blobs>,
    clock: Arc<dyn Clock>,
    queue: QueueSender,
    retention: Retention,
    has_event_bus: bool,
    id_context: Arc<Mutex<ContextV7>>,
    job_signal: Arc<Notify>,
    pub(super) config_cache: Arc<ConfigCache>,
}

impl Db {
    pub fn new(
        store: Arc<dyn Store>,
        blobs: Arc<dyn Blobs>,
        clock: Arc<dyn Clock>,
        queue: QueueSender,
        retention: Retention,
    ) -> Self {
        Self {
            store,
            blobs,
            clock,
            queue,
            retention,
            has_event_bus: false,
            id_context: Arc::new(Mutex::new(ContextV7::new())),
            job_signal: Arc::default(),
            config_cache: Arc::default(),
        }
    }

    pub fn with_event_bus(self, has_event_bus: bool) -> Self {
        Self { has_event_bus, ..self }
    }

    /// Whether lifecycle events need an effect even if no connection subscribes to them.
    pub fn has_event_bus(&self) -> bool {
        self.has_event_bus
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn blobs(&self) -> &dyn Blobs {
        &*self.blobs
    }

    pub fn retention(&self) -> Retention {
        self.retention
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Notified when this process commits a job that a runner can lease.
    pub fn job_signal(&self) -> &Notify {
        &self.job_signal
    }

    /// Returns a UUIDv7, so ids sort by creation time.
    pub fn new_id(&self) -> String {
        let since_epoch = self.now().since(Time::default());
        let timestamp =
            Timestamp::from_unix(&*lock(&self.id_context), since_epoch.as_secs(), since_epoch.subsec_nanos());
        Uuid::new_v7(timestamp).simple().to_string()
    }

    /// Allocates `count` consecutive ids and returns the first. Unused ids leave a gap.
    pub async fn allocate_ids(&self, series: IdSeries, count: u64) -> Result<u64> {
        if count == 0 {
            return Ok(0);
        }
        let key = keys::id_counter_key(series);
        let update = CounterUpdate { key, amount: count.cast_signed(), max_value: None, expires_at: None };
        let (CounterResult::Applied(last_id) | CounterResult::Rejected(last_id)) =
            self.store.update_counter(update).await?;
        Ok(last_id.cast_unsigned() + 1 - count)
    }

    pub fn encode<T: Record>(&self, record: &T) -> Item {
        Item {
            key: record.key(),
            version: fastrand::i64(0..),
            format: FORMAT,
            body: to_json(record),
            expires_at: record.stored_until(self.retention),
            index_entries: record.index_entries(),
        }
    }

    /// Whether `record` is within its retention period. The store may keep an expired item for several days.
    pub fn is_retained(&self, record: &impl Record) -> bool {
        record.expires_at(self.retention).is_none_or(|expires_at| self.now() < expires_at)
    }

    pub async fn get_item(&self, key: Key) -> Result<Option<Item>> {
        Ok(self.store.get(vec![key]).await?.pop().flatten())
    }

    pub async fn get<T: Record>(&self, key: Key) -> Result<Option<T>> {
        self.get_item(key).await?.as_ref().map(decode).transpose()
    }

    /// Reads `keys` in one batch, and omits the records that do not exist.
    pub async fn get_existing<T: Record>(&self, keys: Vec<Key>) -> Result<Vec<T>> {
        self.store.get(keys).await?.iter().flatten().map(decode).collect()
    }

    /// Fails with [`Error::NotFound`], which names `resource_type` and `id`, if the record is missing or has expired.
    pub async fn require_record<T: Record>(
        &self,
        partition: impl Into<String>,
        resource_type: &str,
        id: &str,
    ) -> Result<T> {
        let record = if has_identifier_length(id) { self.get(Key::new(partition, id)).await? } else { None };
        let unpadded_id = if id.len() == 12 { id.trim_start_matches('0') } else { id };
        record.filter(|record| self.is_retained(record)).ok_or_else(|| Error::not_found(resource_type, unpadded_id))
    }

    pub async fn range<T: Record>(&self, range: Range) -> Result<Vec<T>> {
        self.store.range(range).await?.iter().map(decode).collect()
    }

    /// Reads every item of `partition` whose sort key starts with `prefix`. Only for partitions of bounded size.
    pub async fn list_all_items(&self, partition: impl Into<String>, prefix: &str) -> Result<Vec<Item>> {
        const PAGE_SIZE: usize = 500;
        let first_page = Range { prefix: prefix.to_owned(), ..Range::new(partition, PAGE_SIZE) };
        let mut items: Vec<Item> = Vec::new();
        loop {
            let after = items.last().map(|last| last.key.sort.clone());
            let page = self.store.range(Range { after, ..first_page.clone() }).await?;
            let is_last_page = page.len() < PAGE_SIZE;
            items.extend(page);
            if is_last_page {
                return Ok(items);
            }
        }
    }

    /// The time of the first entry in the due index.
    pub async fn get_earliest_due_time(&self) -> Result<Option<Time>> {
        let entries = self.store.index_range(Index::Wake, Range::new(keys::DUE_PARTITION, 1)).await?;
        Ok(entries.first().map(keys::parse_due_time))
    }

    /// Sends a message for each committed effect that is due. If that fails, the tick sends them.
    pub(super) async fn notify_workers(&self, effects: &[Effect]) {
        let now = self.now();
        let messages =
            effects.iter().filter(|effect| effect.due_at <= now).map(|effect| effect.to_message(now)).collect();
        if let Err(error) = self.queue.send_grouped(messages).await {
            tracing::warn!(error = format!("{error:#}"), "could not send effect messages; the tick will send them");
        }
    }
}
