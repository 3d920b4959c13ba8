//! Completing a leased job with its runner's result.

use beckon_api_types::jobs::JobView;
use beckon_domain::config::Config;
use beckon_domain::id::JobId;
use beckon_domain::job::{Fence, Job, JobResult, RunnerObservations, Verdict};

use super::LeaseService;
use super::attempt_cost::{SpendReport, read_job_with_spend, write_job_with_charge};
use super::late_results::{LateResult, accept_late_result};
use crate::execution::job_transitions::update_job;
use crate::spend::budgets::find_reached_cap;
use crate::storage::Txn;
use crate::{Error, Result};

impl LeaseService {
    /// Charges the result's cost even if the result is rejected.
    pub async fn complete_job(
        &self,
        id: JobId,
        fence: Fence<'_>,
        result: JobResult,
        observed: RunnerObservations,
    ) -> Result<JobView> {
        let report = SpendReport::from_result(&result);
        let validated = observed
            .validate()
            .map_err(|error| error.with_parent("observed"))
            .and(result.normalize().map_err(|error| error.with_parent("result")));
        let push_restriction = match &validated {
            Ok(_) => self.push_permissions.find_push_restriction(id, &observed).await,
            Err(_) => None,
        };
        let (job, rejection) = self
            .db
            .transact(async |txn| {
                let mut job = read_job_with_spend(txn, id, fence, &report).await?;
                let rejection = match &validated {
                    Ok(result) => {
                        apply_result(txn, &mut job, fence, result, &observed, push_restriction.as_ref()).await?
                    }
                    Err(error) => Some(error.clone().into()),
                };
                write_job_with_charge(txn, &mut job);
                Ok((job, rejection))
            })
            .await?;
        rejection.map_or_else(|| Ok(JobView::new(job, &Config::default())), Err)
    }
}

/// Returns the error for the runner if the result is rejected. The caller commits in both cases.
async fn apply_result(
    txn: &mut Txn<'_>,
    job: &mut Job,
    fence: Fence<'_>,
    result: &JobResult,
    observed: &RunnerObservations,
    push_restriction: Option<&String>,
) -> Result<Option<Error>> {
    let now = txn.now;
    let wait_timeout = txn.load_config().await?.settings.get_wait_timeout();
    let is_late = job.is_late_result(fence, result);
    let is_agent_result = job.holds_running_lease(fence) && !job.is_approved();
    if is_late || is_agent_result {
        job.observed = observed.clone();
        job.push_restriction = push_restriction.cloned();
    }
    // The runner reached the rule's cap before a heartbeat did. The job ends as it would have at a heartbeat, so that
    // its run can be resumed.
    if is_agent_result
        && observed.reached_max_cost
        && result.verdict == Verdict::Failed
        && let Some(cap) = find_reached_cap(txn, job).await?
    {
        let cancel = |job: &mut Job| {
            job.cancel_at_spend_cap(cap, now)?;
            job.release(fence, now)
        };
        update_job(txn, job, cancel).await?;
        return Ok(None);
    }
    let complete = |job: &mut Job| job.complete(fence, result.clone(), now, wait_timeout);
    if is_late {
        let LateResult::Superseded(reason) = accept_late_result(txn, job, complete).await? else { return Ok(None) };
        job.result = Some(result.clone());
        return Ok(Some(Error::Conflict(format!("{reason}; the result is stored with job {} and not used", job.id))));
    }
    let mut rejection = None;
    let try_complete = |job: &mut Job| {
        rejection = complete(job).err();
        Ok(())
    };
    update_job(txn, job, try_complete).await?;
    Ok(rejection.map(Error::from))
}
