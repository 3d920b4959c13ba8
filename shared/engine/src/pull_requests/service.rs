//! Reading, listing and retrying pull requests.

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::pull_requests::PullRequestView;
use beckon_domain::code_host::PullRequestState;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::id::PullRequestId;
use beckon_domain::pull_request::{OwnerStatus, PullRequest};
use strum::VariantArray;

use crate::execution::pull_request_transitions::{OwnerRecord, request_sync};
use crate::storage::pagination::QueryPlan;
use crate::storage::{Db, Partition, keys};
use crate::{Error, Result};

pub struct PullRequestService {
    pub(crate) db: Db,
}

impl PullRequestService {
    pub async fn get_pull_request(&self, id: PullRequestId) -> Result<PullRequestView> {
        let pull_request: PullRequest =
            self.db.require_record(Partition::PullRequest, "pull request", &keys::format_id(id)).await?;
        Ok(pull_request.into())
    }

    pub async fn list_pull_requests(&self, query: &ListQuery) -> Result<Page<PullRequestView>> {
        let state = query.parse_state(PullRequestState::VARIANTS)?;
        let to_view = |pull_request: PullRequest| {
            state.is_none_or(|state| pull_request.state == state).then(|| pull_request.into())
        };
        self.db.read_page(&QueryPlan::from_query(Partition::PullRequest, query), query, to_view).await
    }

    /// Resets its count of attempts, and syncs it as if its failed checks, conflict and open reviews were new.
    pub async fn retry_pull_request(&self, id: PullRequestId, audit_entry: &AuditEntry) -> Result<PullRequestView> {
        self.db
            .transact(async |txn| {
                let pull_request: Option<PullRequest> = txn.get(keys::pull_request_key(id)).await?;
                let mut pull_request = pull_request.ok_or_else(|| Error::not_found("pull request", id))?;
                let status = OwnerRecord::read(txn, pull_request.owner).await?.read_status(txn, &pull_request).await?;
                let problem = match pull_request.follow_up_job {
                    _ if !pull_request.is_open() => Some(format!("is {}", pull_request.state)),
                    Some(job_id) => Some(format!("already has follow-up job {job_id}")),
                    None => (status == OwnerStatus::Ended).then(|| "belongs to work that has ended".to_owned()),
                };
                if let Some(problem) = problem {
                    return Err(Error::Conflict(format!("pull request {id} {problem}, so it cannot be retried")));
                }
                pull_request.retry();
                txn.put(&pull_request);
                request_sync(txn, id);
                txn.append_audit_entry(audit_entry.clone());
                Ok(pull_request.into())
            })
            .await
    }
}
