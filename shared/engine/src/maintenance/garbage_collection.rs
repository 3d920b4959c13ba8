//! Deletes the records that are stored with no TTL, once they are past their retention or their owner is deleted.
//!
//! No index lists these records, so a weekly pass scans the store's keys. A pass is a chain of effects. The progress
//! item names the only step that may run, so a duplicated message or a restored effect cannot start a second chain.

use std::time::{Duration, Instant};

use beckon_domain::config::Config;
use beckon_domain::id::TaskId;
use beckon_domain::maintenance::retention;
use beckon_domain::maintenance::retention::SnapshotDisposition;
use beckon_domain::playbook::task::Task;
use beckon_domain::polling::snapshot::Snapshot;
use beckon_domain::ticket_state::TicketState;
use beckon_domain::util::time::days;
use futures::future::join_all;

use crate::Result;
use crate::outbox::EffectKind;
use crate::ports::{CounterResult, CounterUpdate, Key};
use crate::storage::pagination::PAGE_TIME_LIMIT;
use crate::storage::records::{Dependent, GarbageCollectionProgress, UnexpiringRecord};
use crate::storage::{CommitOutcome, Db, Txn, keys};

pub const PASS_INTERVAL: Duration = days(7);
/// The number of items that one store call scans.
pub const SCAN_PAGE_SIZE: usize = 1000;
const MAX_CONCURRENT_RECORDS: usize = 25;

/// Starts a pass after `delay`, and supersedes the one that is scheduled or in progress.
pub fn schedule_pass(txn: &mut Txn<'_>, delay: Duration) {
    schedule_step(txn, None, delay);
}

/// Schedules the account's first pass after `delay`, unless a pass has ever been scheduled.
pub async fn ensure_pass_is_scheduled(db: &Db, delay: Duration) -> Result<()> {
    db.transact(async |txn| {
        if txn.get::<GarbageCollectionProgress>(keys::garbage_collection_key()).await?.is_none() {
            schedule_pass(txn, delay);
        }
        Ok(())
    })
    .await
}

fn schedule_step(txn: &mut Txn<'_>, after: Option<Key>, delay: Duration) {
    let step_id = txn.new_id();
    txn.put(&GarbageCollectionProgress { step_id: step_id.clone(), after });
    txn.add_effect(EffectKind::CollectGarbage { step_id }, delay);
}

pub struct GarbageCollector {
    pub(crate) db: Db,
}

impl GarbageCollector {
    /// Scans for about `PAGE_TIME_LIMIT` and schedules the next step. Does nothing if `step_id` has been superseded.
    pub async fn collect_garbage(&self, step_id: &str) -> Result<()> {
        let started_at = Instant::now();
        let mut txn = self.db.begin();
        let progress = txn.get::<GarbageCollectionProgress>(keys::garbage_collection_key()).await?;
        let Some(progress) = progress.filter(|progress| progress.step_id == step_id) else { return Ok(()) };
        let mut after = self.collect_page(progress.after).await?;
        while after.is_some() && started_at.elapsed() < PAGE_TIME_LIMIT {
            after = self.collect_page(after).await?;
        }
        // Any nonzero delay makes the tick send the step. A long chain of messages would trigger Lambda's loop
        // detection.
        let delay = if after.is_some() { Duration::from_millis(1) } else { PASS_INTERVAL };
        schedule_step(&mut txn, after, delay);
        if txn.try_commit().await? == CommitOutcome::Conflict {
            tracing::debug!(step_id, "a duplicate of this step, or a new pass, has scheduled the next step");
        }
        Ok(())
    }

    /// Returns the key after which the next page starts.
    async fn collect_page(&self, after: Option<Key>) -> Result<Option<Key>> {
        let page = self.db.store().scan_unexpiring(after, SCAN_PAGE_SIZE).await?;
        // Read after the scan, so that it has the owner of every listed record unless that owner was deleted.
        let config = self.db.load_config().await?;
        for batch in page.keys.chunks(MAX_CONCURRENT_RECORDS) {
            for result in join_all(Vec::from_iter(batch.iter().map(|key| self.collect_record(&config, key)))).await {
                match result {
                    // One corrupt record must not abort this pass and every later one.
                    Err(error) if !error.is_retryable() => {
                        tracing::warn!(%error, "garbage collection skipped a record")
                    }
                    result => result?,
                }
            }
        }
        Ok(page.next)
    }

    async fn collect_record(&self, config: &Config, key: &Key) -> Result<()> {
        let Some(record) = UnexpiringRecord::from_key(key) else { return Ok(()) };
        let mut txn = self.db.begin();
        let is_garbage = match record {
            UnexpiringRecord::Snapshot => {
                let Some(mut snapshot) = txn.get::<Snapshot>(key.clone()).await? else { return Ok(()) };
                let disposition = retention::get_snapshot_disposition(&snapshot, config, txn.now);
                if disposition == SnapshotDisposition::Redact {
                    snapshot.redact();
                    txn.put(&snapshot);
                }
                disposition == SnapshotDisposition::Delete
            }
            UnexpiringRecord::TicketState => {
                let Some(state) = txn.get::<TicketState>(key.clone()).await? else { return Ok(()) };
                let task = get_retained_task(&mut txn, state.task).await?;
                retention::is_ticket_state_expired(&state, task.as_ref(), self.db.retention().work, txn.now)
            }
            UnexpiringRecord::Dependent => {
                let Some(dependent) = txn.get::<Dependent>(key.clone()).await? else { return Ok(()) };
                let task = get_retained_task(&mut txn, Some(dependent.task)).await?;
                !task.is_some_and(|task| task.list_open_blockers().any(|blocker| blocker.ticket == dependent.ticket))
            }
            UnexpiringRecord::SpendTotal { month, .. } => retention::is_spend_total_expired(month, txn.now),
            UnexpiringRecord::LastEvent { connection } | UnexpiringRecord::EndpointBacklog { connection } => {
                !config.connections.contains_key(connection)
            }
            UnexpiringRecord::RunPermitCounter { workspace } => !config.workspaces.contains_key(workspace),
        };
        if is_garbage {
            if let UnexpiringRecord::EndpointBacklog { connection } = record {
                self.expire_counter(keys::backlog_counter_key(connection)).await?;
            }
            txn.delete(key.clone());
        }
        if txn.try_commit().await? == CommitOutcome::Conflict {
            tracing::debug!(partition = key.partition, "a record is in use; the next pass examines it again");
        }
        Ok(())
    }

    /// Also resets the counter to 0, since it stays readable until the store removes it.
    async fn expire_counter(&self, key: Key) -> Result<()> {
        let add = |amount| {
            let update = CounterUpdate { key: key.clone(), amount, max_value: None, expires_at: Some(self.db.now()) };
            self.db.store().update_counter(update)
        };
        let (CounterResult::Applied(total) | CounterResult::Rejected(total)) = add(0).await?;
        add(-total).await?;
        Ok(())
    }
}

async fn get_retained_task(txn: &mut Txn<'_>, id: Option<TaskId>) -> Result<Option<Task>> {
    let Some(id) = id else { return Ok(None) };
    let task = txn.get::<Task>(keys::task_key(id)).await?;
    Ok(task.filter(|task| txn.db().is_retained(task)))
}
