//! A workspace's `max_runs` limit: run permits, and the wait queue for them.
//!
//! Each permit is a separate item, so runs in a workspace with no limit never conflict. Under a limit, each grant also
//! increments the workspace's [`RunPermitCounter`], so two transactions cannot both take the last permit.

use std::time::Duration;

use beckon_domain::playbook::task::QueuePosition;

use crate::Result;
use crate::outbox::EffectKind;
use crate::ports::Range;
use crate::storage::records::{PermitWaiter, RunPermit, RunPermitCounter, WaitQueueEntry};
use crate::storage::{Db, Record, Txn, keys};

/// Where a run or task stands relative to its workspace's wait queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaiterRank {
    /// It is first in the wait queue.
    Head,
    /// It gets a permit only if the wait queue is empty.
    Other,
}

fn build_prefix_range(workspace: &str, prefix: &str, limit: usize) -> Range {
    Range { prefix: prefix.to_owned(), ..Range::new(keys::workspace_partition(workspace), limit) }
}

async fn get_max_runs(txn: &mut Txn<'_>, workspace: &str) -> Result<Option<u32>> {
    Ok(txn.load_config().await?.workspaces.get(workspace).and_then(|saved| saved.spec.max_runs))
}

pub async fn get_wait_queue_head(db: &Db, workspace: &str) -> Result<Option<WaitQueueEntry>> {
    Ok(db.range(build_prefix_range(workspace, keys::WAIT_QUEUE_PREFIX, 1)).await?.pop())
}

pub async fn is_workspace_full(txn: &mut Txn<'_>, workspace: &str) -> Result<bool> {
    let Some(max_runs) = get_max_runs(txn, workspace).await? else { return Ok(false) };
    let permits = txn.db().store().range(build_prefix_range(workspace, keys::PERMIT_PREFIX, max_runs as usize)).await?;
    Ok(permits.len() == max_runs as usize)
}

/// Like [`is_workspace_full`]. If it is not full, the commit conflicts with any concurrent grant of a permit.
pub async fn check_full_guarded(txn: &mut Txn<'_>, workspace: &str) -> Result<bool> {
    let counter_key = RunPermitCounter::new(workspace).key();
    txn.get::<RunPermitCounter>(counter_key.clone()).await?;
    let is_full = is_workspace_full(txn, workspace).await?;
    if !is_full {
        txn.require_unchanged(counter_key);
    }
    Ok(is_full)
}

/// Returns whether a run may take a permit in this transaction. The caller writes the [`RunPermit`].
pub async fn try_acquire_permit(txn: &mut Txn<'_>, workspace: Option<&String>, rank: WaiterRank) -> Result<bool> {
    let Some(workspace) = workspace else { return Ok(true) };
    if get_max_runs(txn, workspace).await?.is_none() {
        return Ok(true);
    }
    let new_counter = RunPermitCounter::new(workspace);
    // The range reads below cannot see a permit that this transaction has already taken.
    if txn.has_write(&new_counter.key()) {
        return Ok(false);
    }
    let mut counter = txn.get(new_counter.key()).await?.unwrap_or(new_counter);
    if is_workspace_full(txn, workspace).await?
        || (rank == WaiterRank::Other && get_wait_queue_head(txn.db(), workspace).await?.is_some())
    {
        return Ok(false);
    }
    counter.granted_count += 1;
    txn.put(&counter);
    Ok(true)
}

pub async fn release_permit(txn: &mut Txn<'_>, permit: &RunPermit) -> Result<()> {
    txn.delete(permit.key());
    if get_max_runs(txn, &permit.workspace).await?.is_some() {
        txn.add_effect(EffectKind::GrantRunPermits { workspace: permit.workspace.clone() }, Duration::ZERO);
    }
    Ok(())
}

/// Joining the wait queue always adds an effect that grants permits, because one may have been released meanwhile.
pub fn update_queue_position(
    txn: &mut Txn<'_>,
    waiter: PermitWaiter,
    previous: Option<QueuePosition>,
    current: Option<QueuePosition>,
) {
    if previous == current {
        return;
    }
    if let Some(position) = previous {
        txn.delete(WaitQueueEntry { position, waiter }.key());
    }
    if let Some(position) = current {
        txn.add_effect(EffectKind::GrantRunPermits { workspace: position.workspace.clone() }, Duration::ZERO);
        txn.put(&WaitQueueEntry { position, waiter });
    }
}
