//! Expiring a job's lease, question or review when its deadline has passed.

use beckon_domain::id::JobId;
use beckon_domain::job::Job;

use super::LeaseService;
use super::attempt_cost::write_job_with_charge;
use crate::Result;
use crate::execution::job_transitions::update_job;
use crate::execution::uptime::load_uptime;
use crate::storage::keys;

impl LeaseService {
    pub(crate) async fn expire_job(&self, id: JobId) -> Result<()> {
        self.db
            .transact(async |txn| {
                let now = txn.now;
                let Some(mut job) = txn.get::<Job>(keys::job_key(id)).await? else { return Ok(()) };
                if job.get_deadline().is_none_or(|deadline| now < deadline) {
                    return Ok(());
                }
                let config = txn.load_config().await?;
                let wait_timeout = config.settings.get_wait_timeout();
                let uptime = load_uptime(txn, self.options.tick_interval).await?;
                let lease_expiry = uptime.get_earliest_lease_expiry(config.settings.get_lease_duration());
                let wait_expiry = uptime.get_earliest_wait_expiry(wait_timeout);
                let expire = |job: &mut Job| {
                    job.extend_deadline(lease_expiry, wait_expiry);
                    job.expire(now);
                    Ok(())
                };
                update_job(txn, &mut job, expire).await?;
                write_job_with_charge(txn, &mut job);
                Ok(())
            })
            .await
    }
}
