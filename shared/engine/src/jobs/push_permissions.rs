//! Asking the code host whether it would accept a job's commits, so that a reviewer knows before approving them.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::id::JobId;
use beckon_domain::job::{Job, RunnerObservations};

use crate::Result;
use crate::providers::{CallLimiter, ProviderClients};
use crate::storage::{Db, keys};

/// The result of a job must not wait for a slow code host. A refused push is then reported when it fails.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct PushPermissionChecker {
    pub(crate) db: Db,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
}

impl PushPermissionChecker {
    /// Why the commits in `observed` would be refused. `None` also if that cannot be determined.
    pub async fn find_push_restriction(&self, id: JobId, observed: &RunnerObservations) -> Option<String> {
        observed.commits.as_ref()?;
        let result = tokio::time::timeout(CHECK_TIMEOUT, Box::pin(self.check_repositories(id, observed))).await.ok()?;
        result.inspect_err(|error| tracing::warn!(%error, "could not read the permissions for a push")).ok()?
    }

    async fn check_repositories(&self, id: JobId, observed: &RunnerObservations) -> Result<Option<String>> {
        let Some(job) = self.db.get::<Job>(keys::job_key(id)).await? else { return Ok(None) };
        let config = self.db.load_config().await?;
        for commits in observed.list_commits() {
            let Some(repository) = job.find_repository(&config, commits.repository.as_deref()) else { continue };
            let saved = repository.connection;
            let Some(tracker) = self.clients.create_tracker_client(&saved.name, &saved.spec).await? else { continue };
            let request = tracker.require_code_host()?.find_push_restriction(repository.name, &commits.changed);
            if let Some(restriction) = self.call_limiter.call_destination(&saved.name, request).await? {
                return Ok(Some(restriction));
            }
        }
        Ok(None)
    }
}
