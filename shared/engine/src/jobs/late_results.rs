//! Accepting a result that arrives after the server has ended its attempt, unless the work has been redone.

use beckon_domain::id::JobId;
use beckon_domain::job::{InvalidJobTransition, Job};
use beckon_domain::playbook::run::Run;

use crate::Result;
use crate::execution::job_transitions::{advance_run, write_job};
use crate::ports::{Index, Range};
use crate::storage::{Partition, Record, Txn, keys};

/// How many of a ticket's later jobs are checked for having redone a job that belongs to no run.
const MAX_LATER_JOBS: usize = 50;

pub enum LateResult {
    Accepted,
    /// With the reason, as a clause.
    Superseded(String),
}

/// Reopens `job` and applies `complete` to it, or else changes nothing.
pub async fn accept_late_result(
    txn: &mut Txn<'_>,
    job: &mut Job,
    complete: impl FnOnce(&mut Job) -> Result<(), InvalidJobTransition>,
) -> Result<LateResult> {
    let reopen_and_complete = |job: &mut Job| {
        job.reopen();
        complete(job)
    };
    let Some(run_id) = job.spec.run_step.as_ref().map(|step| step.run) else {
        if let Some(later_id) = find_superseding_job(txn, job).await? {
            return Ok(LateResult::Superseded(format!("job {later_id} has redone the work")));
        }
        write_job(txn, job, reopen_and_complete).await?;
        return Ok(LateResult::Accepted);
    };

    let superseded_by_run = || Ok(LateResult::Superseded(format!("run {run_id} has ended or moved on")));
    let Some(mut run) = txn.get::<Run>(keys::run_key(run_id)).await? else { return superseded_by_run() };
    let replacement_id = run.job;
    if !run.reopen_attempt(job.id) {
        return superseded_by_run();
    }
    let now = txn.now;
    if let Some(replacement_id) = replacement_id
        && let Some(mut replacement) = txn.get::<Job>(keys::job_key(replacement_id)).await?
    {
        if replacement.started_at.is_some() {
            return Ok(LateResult::Superseded(format!("job {replacement_id} has started the step again")));
        }
        write_job(txn, &mut replacement, |replacement| replacement.cancel(now)).await?;
    }
    write_job(txn, job, reopen_and_complete).await?;
    advance_run(txn, &mut run, job).await?;
    Ok(LateResult::Accepted)
}

async fn find_superseding_job(txn: &mut Txn<'_>, job: &Job) -> Result<Option<JobId>> {
    let Some(ticket) = &job.spec.ticket else { return Ok(None) };
    let partition = keys::index_partition(Partition::Job, Index::Ticket, &ticket.key);
    let range = Range { descending: true, ..Range::new(partition, MAX_LATER_JOBS) };
    let entries = txn.db().store().index_range(Index::Ticket, range).await?;
    let later_keys: Vec<_> = entries.into_iter().map(|entry| entry.item_key).filter(|key| *key > job.key()).collect();
    txn.prefetch(later_keys.clone()).await?;
    for key in later_keys {
        if let Some(later_job) = txn.get::<Job>(key).await?.filter(|later_job| job.is_superseded_by(later_job)) {
            return Ok(Some(later_job.id));
        }
    }
    Ok(None)
}
