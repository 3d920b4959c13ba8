//! Authorising an agent's access to a job: visibility, and the lease epoch as a fencing token.

use beckon_domain::id::JobId;
use beckon_domain::job::{Fence, Job};
use beckon_domain::states::JobState;

use crate::storage::{Db, Txn, keys};
use crate::{Error, Result};

/// An agent can see only the jobs that it holds or has held. With `agent` as `None`, every job is visible.
pub fn require_visible(id: JobId, job: Option<Job>, agent: Option<&str>) -> Result<Job> {
    job.filter(|job| {
        agent.is_none()
            || job.agent.as_deref() == agent
            || job.review.as_ref().is_some_and(|review| review.agent.as_deref() == agent)
    })
    .ok_or_else(|| Error::not_found("job", id))
}

pub async fn read_visible_job(txn: &mut Txn<'_>, id: JobId, agent: Option<&str>) -> Result<Job> {
    require_visible(id, txn.get(keys::job_key(id)).await?, agent)
}

/// A runner may upload while it holds the lease, which outlives a cancellation, and before it sends a late result.
pub async fn require_lease(db: &Db, id: JobId, fence: Fence<'_>) -> Result<Job> {
    let job = require_visible(id, db.get(keys::job_key(id)).await?, Some(fence.agent))?;
    if job.epoch != fence.epoch || (job.lease_until.is_none() && job.state != JobState::Lost) {
        return Err(Error::Conflict(format!(
            "lease epoch {} for job {id} has expired or been superseded (current epoch: {})",
            fence.epoch, job.epoch
        )));
    }
    Ok(job)
}

pub async fn require_running_job(db: &Db, id: JobId, fence: Fence<'_>) -> Result<Job> {
    let job = require_lease(db, id, fence).await?;
    if job.state.is_terminal() {
        return Err(Error::Conflict(format!("job {id} has ended; its state is {}", job.state)));
    }
    Ok(job)
}
