//! Job concurrency: one semaphore per scope (ticket, rule, account, budget), with a wait queue of blocked jobs.

use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::job::Job;
use beckon_domain::job::concurrency::{ConcurrencyScope, SemaphoreState};

use crate::Result;
use crate::outbox::EffectKind;
use crate::ports::Range;
use crate::spend::budgets::is_budget_exhausted;
use crate::storage::records::SemaphoreWaiter;
use crate::storage::{Record, Txn, keys};

/// How many job queues of one scope have their first job unblocked in one commit.
const MAX_QUEUES_PER_COMMIT: usize = 4;

pub enum JobAdmission {
    /// With the job's scopes that have a limit.
    Admitted(Vec<ConcurrencyScope>),
    /// With the first scope that has no capacity for the job.
    Blocked(ConcurrencyScope),
}

async fn read_semaphore(txn: &mut Txn<'_>, scope: &ConcurrencyScope) -> Result<SemaphoreState> {
    Ok(txn.get(keys::semaphore_key(scope)).await?.unwrap_or_else(|| SemaphoreState::new(scope.clone())))
}

fn write_semaphore(txn: &mut Txn<'_>, semaphore: &SemaphoreState) {
    if semaphore.is_idle() { txn.delete(semaphore.key()) } else { txn.put(semaphore) }
}

/// `None` if `scope` currently has no limit.
async fn get_capacity(txn: &mut Txn<'_>, scope: &ConcurrencyScope) -> Result<Option<u32>> {
    if let ConcurrencyScope::Ticket(_) = scope {
        return Ok(Some(1));
    }
    let config = txn.load_config().await?;
    Ok(match scope {
        ConcurrencyScope::Budget(workspace) => {
            is_budget_exhausted(txn, &config, workspace.as_ref()).await?.then_some(0)
        }
        scope => scope.get_capacity(&config),
    })
}

pub async fn check_admission(txn: &mut Txn<'_>, job: &Job) -> Result<JobAdmission> {
    let mut limited_scopes = Vec::new();
    for scope in ConcurrencyScope::list_for_job(job) {
        let Some(capacity) = get_capacity(txn, &scope).await? else { continue };
        let semaphore = read_semaphore(txn, &scope).await?;
        if !semaphore.can_admit(job, Some(capacity)) {
            // With `capacity == 0` no lease holder exists to unblock this job, and the limit may have changed since it
            // was read. Schedule a wake-up.
            if capacity == 0 && semaphore.blocked_count == 0 {
                txn.add_effect(EffectKind::unblock_jobs(scope.clone()), Duration::ZERO);
            }
            return Ok(JobAdmission::Blocked(scope));
        }
        limited_scopes.push(scope);
    }
    Ok(JobAdmission::Admitted(limited_scopes))
}

/// Updates the semaphores of a job that was leased, blocked, unblocked or ended.
pub async fn on_job_changed(txn: &mut Txn<'_>, was_blocked_on: Option<&ConcurrencyScope>, job: &Job) -> Result<()> {
    for scope in &job.scopes {
        let mut semaphore = read_semaphore(txn, scope).await?;
        apply_job_change(txn, &mut semaphore, was_blocked_on, job);
        if semaphore.blocked_count > 0 && semaphore.has_capacity(get_capacity(txn, scope).await?) {
            unblock_queue_heads(txn, &mut semaphore, None).await?;
        }
        write_semaphore(txn, &semaphore);
    }
    Ok(())
}

/// Unblocks jobs that wait on `scope`, in the job queues past the sort key `after`. Returns when to check again, for
/// an exhausted budget that the next month resets.
pub async fn unblock_jobs(txn: &mut Txn<'_>, scope: &ConcurrencyScope, after: Option<&String>) -> Result<Option<Time>> {
    let mut semaphore = read_semaphore(txn, scope).await?;
    if semaphore.blocked_count == 0 {
        return Ok(None);
    }
    // A continuation ignores capacity: the later queues' agents may be free while the earlier queues' agents are not.
    if after.is_none() && !semaphore.has_capacity(get_capacity(txn, scope).await?) {
        return Ok(matches!(scope, ConcurrencyScope::Budget(_)).then(|| txn.now.start_of_next_month()));
    }
    unblock_queue_heads(txn, &mut semaphore, after.cloned()).await?;
    write_semaphore(txn, &semaphore);
    Ok(None)
}

fn apply_job_change(
    txn: &mut Txn<'_>,
    semaphore: &mut SemaphoreState,
    was_blocked_on: Option<&ConcurrencyScope>,
    job: &Job,
) {
    let was_blocked = was_blocked_on == Some(&semaphore.scope);
    let is_blocked = job.blocked_on.as_ref() == Some(&semaphore.scope);
    semaphore.on_job_changed(was_blocked, job);
    let waiter = SemaphoreWaiter {
        scope: semaphore.scope.to_key(),
        queue_name: job.get_queue_name(),
        is_run_started: job.spec.run_step.as_ref().is_some_and(|step| step.step > 1),
        job: job.id,
    };
    if is_blocked && !was_blocked {
        txn.put(&waiter);
    } else if was_blocked && !is_blocked {
        txn.delete(waiter.key());
    }
}

/// Unblocks the first job of each job queue. A single job might be for an offline agent, and unblocking every job would
/// mean blocking them again after each lease. Each job that is leased unblocks the next while there is capacity.
async fn unblock_queue_heads(
    txn: &mut Txn<'_>,
    semaphore: &mut SemaphoreState,
    mut after: Option<String>,
) -> Result<()> {
    let partition = keys::ticket_partition(&semaphore.scope.to_key());
    for _ in 0..MAX_QUEUES_PER_COMMIT {
        let range = Range { prefix: keys::WAITER_PREFIX.to_owned(), after, ..Range::new(&partition, 1) };
        let Some(waiter) = txn.db().range::<SemaphoreWaiter>(range).await?.pop() else { return Ok(()) };
        after = Some(waiter.key().sort);
        // The range read does not see this transaction's writes, which may have cancelled the job.
        if let Some(mut job) = txn.get::<Job>(keys::job_key(waiter.job)).await?
            && job.blocked_on.as_ref() == Some(&semaphore.scope)
        {
            let was_blocked_on = job.blocked_on.take();
            txn.put(&job);
            txn.wake_runners();
            apply_job_change(txn, semaphore, was_blocked_on.as_ref(), &job);
            // `~` sorts after every job of this queue.
            after = Some(format!("{}{}/~", keys::WAITER_PREFIX, waiter.queue_name));
        }
    }
    txn.add_effect(EffectKind::UnblockJobs { scope: semaphore.scope.clone(), after }, Duration::ZERO);
    Ok(())
}
