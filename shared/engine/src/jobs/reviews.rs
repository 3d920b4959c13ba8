//! The review queue: jobs whose outputs the guardrails hold for a person's decision.

use std::sync::Arc;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::jobs::JobView;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::id::JobId;
use beckon_domain::job::ReviewState;
use beckon_domain::states::JobState;
use beckon_domain::util::validation::require;

use super::JobService;
use crate::Result;

pub struct ReviewService {
    pub(crate) jobs: Arc<JobService>,
}

impl ReviewService {
    pub async fn list_reviews(&self, query: &ListQuery) -> Result<Page<JobView>> {
        require(query.state.is_none(), "state", "does not apply to this list")?;
        self.jobs.list_jobs(&ListQuery { state: Some(JobState::NeedsReview.to_string()), ..query.clone() }).await
    }

    pub async fn review_job(
        &self,
        id: JobId,
        audit_entry: &AuditEntry,
        state: ReviewState,
        note: Option<&str>,
    ) -> Result<JobView> {
        let reviewer = &audit_entry.who;
        self.jobs.change_job(id, audit_entry, |job, now| job.decide_review(state, Some(reviewer), note, now)).await
    }
}
