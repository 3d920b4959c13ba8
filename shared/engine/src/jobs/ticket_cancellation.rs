//! The effect that cancels the jobs of a closed or stopped ticket.

use std::collections::BTreeSet;

use beckon_domain::delivery::Claim;
use beckon_domain::id::JobId;
use beckon_domain::job::Job;
use beckon_domain::job::concurrency::{ConcurrencyScope, SemaphoreState};

use super::JobService;
use crate::Result;
use crate::execution::job_transitions::update_job;
use crate::outbox::TicketJobCancellation;
use crate::ports::{Index, Key, Range};
use crate::storage::{Partition, Txn, decode, keys};

/// How many of the newest jobs under the ticket's key are examined.
const MAX_INDEXED_JOBS: usize = 500;
const READ_BATCH_SIZE: usize = 100;

impl JobService {
    pub(crate) async fn cancel_ticket_jobs(&self, cancellation: &TicketJobCancellation) -> Result<()> {
        let mut job_keys = self.list_job_keys(cancellation).await?;
        while !job_keys.is_empty() {
            let batch = job_keys.drain(..job_keys.len().min(READ_BATCH_SIZE)).collect();
            for item in self.db.store().get(batch).await?.into_iter().flatten() {
                let job: Job = decode(&item)?;
                job_keys.extend(job.follow_up_job_id.map(keys::job_key));
                let id = job.id;
                let mut txn = self.db.begin();
                txn.cache_read(item.key.clone(), Some(item));
                txn.run(async |txn| cancel_if_covered(txn, id, cancellation).await).await?;
            }
        }
        Ok(())
    }

    /// The index can lag, and lists jobs under the key that the ticket had when they were queued. The ticket's claims
    /// and leases are strongly consistent and stored under its identity. Newest first, so that cancelling a leased job
    /// does not unblock the jobs behind it.
    async fn list_job_keys(&self, cancellation: &TicketJobCancellation) -> Result<Vec<Key>> {
        let identity = &cancellation.ticket_identity;
        let partition = keys::index_partition(Partition::Job, Index::Ticket, &cancellation.ticket_key);
        let range = Range { descending: true, ..Range::new(partition, MAX_INDEXED_JOBS) };
        let entries = self.db.store().index_range(Index::Ticket, range).await?;
        let mut job_keys: BTreeSet<_> = entries.into_iter().map(|entry| entry.item_key).collect();
        for item in self.db.list_all_items(keys::ticket_partition(identity), keys::CLAIM_PREFIX).await? {
            let outcomes = decode::<Claim>(&item)?.outcomes;
            job_keys.extend(outcomes.into_iter().flat_map(|recorded| recorded.outcome.started.jobs).map(keys::job_key));
        }
        let semaphore_key = keys::semaphore_key(&ConcurrencyScope::Ticket(identity.clone()));
        if let Some(semaphore) = self.db.get::<SemaphoreState>(semaphore_key).await? {
            job_keys.extend(semaphore.holders.into_iter().map(keys::job_key));
        }
        Ok(job_keys.into_iter().rev().collect())
    }
}

async fn cancel_if_covered(txn: &mut Txn<'_>, id: JobId, cancellation: &TicketJobCancellation) -> Result<()> {
    let now = txn.now;
    if let Some(mut job) = txn.get::<Job>(keys::job_key(id)).await?
        && if cancellation.includes_running_jobs {
            cancellation.cutoff.cancels_job_on_stop(&job)
        } else {
            cancellation.cutoff.cancels_job_on_close(&job)
        }
        && job.spec.ticket.as_ref().is_some_and(|ticket| ticket.identity() == cancellation.ticket_identity)
    {
        update_job(txn, &mut job, |job| job.cancel(now)).await?;
    }
    Ok(())
}
