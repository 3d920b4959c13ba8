//! Optimistic transactions: read, stage writes, commit, and retry after a write conflict.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::revision::{AuditEntry, AuditLogRow};

use super::{Db, IdSeries, Record, decode, keys};
use crate::Result;
use crate::format::to_json;
use crate::outbox::{Effect, EffectKind};
use crate::ports::{Item, Key, MAX_COMMIT_BYTES, MAX_COMMIT_WRITES, MAX_ITEM_BYTES, StoreError, Write, WriteCondition};
use crate::telemetry::{JobStateChange, TraceContext};

#[cfg(test)]
#[path = "transaction_tests.rs"]
mod tests;

const MAX_ATTEMPTS: u32 = 40;
/// The maximum size of one commit's items. The remainder of the store's limit is reserved for its effects.
const MAX_STAGED_ITEM_BYTES: usize = MAX_COMMIT_BYTES - MAX_ITEM_BYTES;

#[must_use = "after a conflict nothing has been written"]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    Committed,
    /// Another writer changed an item that the transaction depends on. Nothing was written.
    Conflict,
}

/// Each write is conditional on the version that the transaction read, and reads see the staged writes.
pub struct Txn<'a> {
    db: &'a Db,
    /// The start time of this attempt.
    pub now: Time,
    /// Given to each effect that is added from now on.
    pub trace_context: TraceContext,
    job_state_changes: Vec<JobStateChange>,
    reads: HashMap<Key, Option<Item>>,
    writes: BTreeMap<Key, Write>,
    deferred_items: Vec<Item>,
    effects: Vec<Effect>,
    wakes_runners: bool,
    config: Option<Arc<Config>>,
    /// The ids that this attempt has used.
    allocated_ids: Vec<IdRange>,
    /// Unused ids, from [`Txn::reserve_ids`] or from an attempt that conflicted.
    reserved_ids: Vec<IdRange>,
}

struct IdRange {
    series: IdSeries,
    first: u64,
    count: u64,
}

/// The changes that a transaction had staged at one point.
pub struct Savepoint {
    writes: BTreeMap<Key, Write>,
    deferred_item_count: usize,
    effect_count: usize,
    job_state_change_count: usize,
    allocation_count: usize,
}

impl Db {
    /// Runs `body` and commits what it staged. After a write conflict, `body` runs again with fresh reads, so it must
    /// not call a provider. If `body` fails or stages nothing, nothing is written.
    ///
    /// The bound is `AsyncFnOnce + Clone` because rustc cannot prove that the future of a borrowing `AsyncFnMut`
    /// closure is `Send`.
    pub async fn transact<R>(&self, body: impl AsyncFnOnce(&mut Txn<'_>) -> Result<R> + Clone) -> Result<R> {
        self.begin().run(body).await
    }

    /// Starts a transaction, for cached reads, [`Txn::run`] or [`Txn::try_commit`].
    pub fn begin(&self) -> Txn<'_> {
        Txn {
            db: self,
            now: self.now(),
            trace_context: TraceContext::current(),
            job_state_changes: Vec::new(),
            reads: HashMap::new(),
            writes: BTreeMap::new(),
            deferred_items: Vec::new(),
            effects: Vec::new(),
            wakes_runners: false,
            config: None,
            allocated_ids: Vec::new(),
            reserved_ids: Vec::new(),
        }
    }

    /// Commits an effect that continues a long operation. The tick sends its message, because a long chain of
    /// messages would trigger Lambda's recursive loop detection.
    pub async fn schedule_effect(&self, kind: EffectKind) -> Result<()> {
        self.transact(async |txn| {
            txn.add_effect(kind, Duration::from_millis(1));
            Ok(())
        })
        .await
    }
}

impl<'a> Txn<'a> {
    /// For reads that the commit does not depend on.
    pub fn db(&self) -> &'a Db {
        self.db
    }

    /// Like [`Db::transact`]. The first attempt keeps this transaction's time, cached reads and configuration.
    pub async fn run<R>(mut self, body: impl AsyncFnOnce(&mut Txn<'_>) -> Result<R> + Clone) -> Result<R> {
        let mut conflict_count = 0;
        loop {
            let value = body.clone()(&mut self).await?;
            if self.try_commit().await? == CommitOutcome::Committed {
                return Ok(value);
            }
            conflict_count += 1;
            if conflict_count == MAX_ATTEMPTS {
                return Err(anyhow!("the transaction failed after {MAX_ATTEMPTS} write conflicts").into());
            }
            back_off_after_conflict(conflict_count).await;
            self = Txn { reserved_ids: self.allocated_ids, ..self.db.begin() };
        }
    }

    /// Records the result of a read that the caller has made, or `None` for a key that is known to be new.
    pub fn cache_read(&mut self, key: Key, item: Option<Item>) {
        self.reads.insert(key, item);
    }

    /// Reads the uncached `keys` in one batch.
    pub async fn prefetch(&mut self, mut keys: Vec<Key>) -> Result<()> {
        keys.retain(|key| !self.reads.contains_key(key));
        if !keys.is_empty() {
            let items = self.db.store().get(keys.clone()).await?;
            self.reads.extend(keys.into_iter().zip(items));
        }
        Ok(())
    }

    /// Loads the configuration at most once per attempt.
    pub async fn load_config(&mut self) -> Result<Arc<Config>> {
        if let Some(config) = &self.config {
            return Ok(config.clone());
        }
        Ok(self.config.insert(self.db.load_config().await?).clone())
    }

    /// Uses `config` for the first attempt, which saves a read.
    pub fn with_config(mut self, config: &Arc<Config>) -> Self {
        self.config = Some(config.clone());
        self
    }

    pub fn new_id(&self) -> String {
        self.db.new_id()
    }

    /// Gives the transaction `count` ids that the caller allocated for a whole batch.
    pub fn reserve_ids(&mut self, series: IdSeries, first: u64, count: u64) {
        self.reserved_ids.push(IdRange { series, first, count });
    }

    /// Allocates `count` consecutive ids, from the reserved ids if possible, and returns the first.
    pub async fn allocate_ids(&mut self, series: IdSeries, count: u64) -> Result<u64> {
        let first = match self.reserved_ids.iter_mut().find(|range| range.series == series && range.count >= count) {
            Some(range) => {
                let first = range.first;
                range.first += count;
                range.count -= count;
                first
            }
            None => self.db.allocate_ids(series, count).await?,
        };
        self.allocated_ids.push(IdRange { series, first, count });
        Ok(first)
    }

    pub async fn allocate_id<T: From<u64>>(&mut self, series: IdSeries) -> Result<T> {
        self.allocate_ids(series, 1).await.map(T::from)
    }

    pub fn has_write(&self, key: &Key) -> bool {
        matches!(self.writes.get(key), Some(Write::Put(..) | Write::Delete(..)))
    }

    pub async fn get<T: Record>(&mut self, key: Key) -> Result<Option<T>> {
        match self.writes.get(&key) {
            Some(Write::Put(item, _)) => return decode(item).map(Some),
            Some(Write::Delete(..)) => return Ok(None),
            _ => {}
        }
        if !self.reads.contains_key(&key) {
            let item = self.db.get_item(key.clone()).await?;
            self.cache_read(key.clone(), item);
        }
        self.reads[&key].as_ref().map(decode).transpose()
    }

    fn get_condition(&self, key: &Key) -> WriteCondition {
        match self.reads.get(key) {
            Some(Some(item)) => WriteCondition::Version(item.version),
            Some(None) => WriteCondition::Absent,
            None => WriteCondition::Unconditional,
        }
    }

    /// The write is unconditional if the record's key has not been read.
    pub fn put<T: Record>(&mut self, record: &T) {
        let item = self.db.encode(record);
        let key = item.key.clone();
        let condition = self.get_condition(&key);
        let is_unchanged = matches!(self.reads.get(&key), Some(Some(stored)) if stored.body == item.body);
        if !is_unchanged {
            self.writes.insert(key, Write::Put(item, condition));
        } else if let Some(staged) = self.writes.get_mut(&key) {
            // Restoring the stored value reduces an earlier write to its condition.
            *staged = Write::Check(key, condition);
        }
    }

    pub fn delete(&mut self, key: Key) {
        match self.get_condition(&key) {
            WriteCondition::Absent => self.writes.remove(&key),
            condition => self.writes.insert(key.clone(), Write::Delete(key, condition)),
        };
    }

    /// Makes the commit conflict if the item at `key` has changed since it was read, even if it is not written.
    pub fn require_unchanged(&mut self, key: Key) {
        let condition = self.get_condition(&key);
        self.writes.entry(key.clone()).or_insert(Write::Check(key, condition));
    }

    /// Inserts a new record that nothing else in the commit depends on. If the commit would exceed the store's limits,
    /// the appended records are stored in a blob, and an effect writes them after the commit.
    pub fn append<T: Record>(&mut self, record: &T) {
        self.deferred_items.push(self.db.encode(record));
    }

    pub fn append_audit_entry(&mut self, entry: AuditEntry) {
        self.put(&AuditLogRow { id: self.new_id(), at: self.now, entry });
    }

    /// Adds an effect to the outbox. It is executed at least once, no earlier than `delay` after [`Txn::now`].
    pub fn add_effect(&mut self, kind: EffectKind, delay: Duration) {
        if !self.effects.iter().any(|effect| kind.is_redundant_with(&effect.kind)) {
            self.effects.push(Effect::new(self.new_id(), kind, self.trace_context.clone(), self.now, delay));
        }
    }

    /// Makes the commit wake the runners that are long-polling for a job.
    pub fn wake_runners(&mut self) {
        self.wakes_runners = true;
    }

    pub fn log_after_commit(&mut self, change: JobStateChange) {
        self.job_state_changes.push(change);
    }

    pub fn create_savepoint(&self) -> Savepoint {
        Savepoint {
            writes: self.writes.clone(),
            deferred_item_count: self.deferred_items.len(),
            effect_count: self.effects.len(),
            job_state_change_count: self.job_state_changes.len(),
            allocation_count: self.allocated_ids.len(),
        }
    }

    /// Discards the changes since `savepoint`. The ids that they allocated are reused.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.writes = savepoint.writes;
        self.deferred_items.truncate(savepoint.deferred_item_count);
        self.effects.truncate(savepoint.effect_count);
        self.job_state_changes.truncate(savepoint.job_state_change_count);
        self.reserved_ids.splice(..0, self.allocated_ids.drain(savepoint.allocation_count..));
    }

    /// Discards everything that is staged, so that the commit makes no store call.
    pub fn discard_changes(&mut self) {
        self.writes.clear();
        self.deferred_items.clear();
        self.effects.clear();
        self.job_state_changes.clear();
    }

    /// Whether the store would accept every staged change in one commit, appended records included.
    pub fn fits_without_blob(&self) -> bool {
        !self.exceeds_commit_limits()
            && self.list_put_items().chain(&self.deferred_items).all(|item| item.validate().is_ok())
    }

    /// Whether the store would accept the commit, with appended records moved to a blob if necessary.
    pub fn fits_in_commit(&self) -> bool {
        !self.exceeds_commit_limits()
            || (self.writes.len() + self.effects.len() < MAX_COMMIT_WRITES
                && self.list_put_items().map(Item::size).sum::<usize>() <= MAX_STAGED_ITEM_BYTES)
    }

    fn exceeds_commit_limits(&self) -> bool {
        self.writes.len() + self.deferred_items.len() + self.effects.len() > MAX_COMMIT_WRITES
            || self.list_put_items().chain(&self.deferred_items).map(Item::size).sum::<usize>() > MAX_STAGED_ITEM_BYTES
    }

    fn list_put_items(&self) -> impl Iterator<Item = &Item> {
        self.writes.values().filter_map(Write::as_put_item)
    }

    /// Commits once, for a caller that handles a conflict in some other way than by retrying.
    pub async fn try_commit(&mut self) -> Result<CommitOutcome> {
        if self.exceeds_commit_limits() && !self.deferred_items.is_empty() {
            let blob_name = keys::deferred_items_blob_name(&self.new_id());
            let json = to_json(&std::mem::take(&mut self.deferred_items));
            self.db.blobs().put(&blob_name, json.into()).await?;
            self.add_effect(EffectKind::for_deferred_items(blob_name), Duration::ZERO);
        }
        let writes = self.take_writes();
        if writes.is_empty() {
            return Ok(CommitOutcome::Committed);
        }
        match self.db.store().commit(writes).await {
            Err(StoreError::Conflict) => return Ok(CommitOutcome::Conflict),
            result => result?,
        }
        self.job_state_changes.drain(..).for_each(JobStateChange::log);
        if self.wakes_runners {
            self.db.job_signal().notify_waiters();
        }
        if !self.effects.is_empty() {
            Box::pin(self.db.notify_workers(&std::mem::take(&mut self.effects))).await;
        }
        Ok(CommitOutcome::Committed)
    }

    /// Like [`Txn::try_commit`], and leaves the transaction ready for further changes. Those are conditional on the
    /// versions that this commit wrote, so they conflict with any writer in between.
    pub async fn try_commit_and_continue(&mut self) -> Result<CommitOutcome> {
        let written = Vec::from_iter(self.writes.values().filter_map(|write| match write {
            Write::Put(item, _) => Some((item.key.clone(), Some(item.clone()))),
            Write::Delete(key, _) => Some((key.clone(), None)),
            Write::Check(..) => None,
        }));
        let outcome = self.try_commit().await?;
        if outcome == CommitOutcome::Committed {
            self.reads.extend(written);
            self.allocated_ids.clear();
        }
        Ok(outcome)
    }

    fn take_writes(&mut self) -> Vec<Write> {
        let mut writes: Vec<_> = std::mem::take(&mut self.writes).into_values().collect();
        let effect_items = self.effects.iter().map(|effect| self.db.encode(effect));
        let new_items = self.deferred_items.drain(..).chain(effect_items);
        writes.extend(new_items.map(|item| Write::Put(item, WriteCondition::Unconditional)));
        writes
    }
}

/// Sleeps for a random, exponentially growing time of up to 128 ms. The first conflict is retried immediately.
pub async fn back_off_after_conflict(conflict_count: u32) {
    if conflict_count > 1 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..=1 << conflict_count.min(7)))).await;
    }
}
