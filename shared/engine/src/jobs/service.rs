//! Reading, listing, answering, retrying and cancelling jobs, and building a job's view with its prompt.

use std::sync::Arc;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::jobs::JobView;
use beckon_domain::Time;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::event::Event;
use beckon_domain::id::JobId;
use beckon_domain::job::prompt::compose_prompt;
use beckon_domain::job::{InvalidJobTransition, Job, JobSpec};
use beckon_domain::report::Subject;
use beckon_domain::states::JobState;
use beckon_domain::ticket::Ticket;
use beckon_domain::util::validation::{require, require_max_bytes};

use super::access::{read_visible_job, require_visible};
use crate::Result;
use crate::deliveries::{DeliveryStore, MAX_BODY_BYTES};
use crate::execution::job_transitions::{retry_push, update_job};
use crate::reporting::ReportService;
use crate::storage::pagination::QueryPlan;
use crate::storage::{Db, Partition, keys};

const MAX_ANSWER_BYTES: usize = 8 * 1024;

pub struct JobService {
    pub(crate) db: Db,
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) reports: Arc<ReportService>,
}

impl JobService {
    /// `agent` is the calling agent, or `None` for an admin, who also gets the job's reports.
    pub async fn get_job(&self, id: JobId, agent: Option<&str>) -> Result<JobView> {
        let job = self.db.get::<Job>(keys::job_key(id)).await?.filter(|job| self.db.is_retained(job));
        let job = require_visible(id, job, agent)?;
        let subject = Subject::Job(id).resolve_for_origin(&job.spec.origin);
        let mut view = self.build_job_view(job).await?;
        if agent.is_none() && view.run.is_none() {
            view.reports = Some(self.reports.list_report_views(subject).await?);
        }
        Ok(view)
    }

    pub async fn list_jobs(&self, query: &ListQuery) -> Result<Page<JobView>> {
        let state = query.parse_state(JobState::ALL)?;
        let config = self.db.load_config().await?;
        let to_view = |job: Job| state.is_none_or(|state| job.state == state).then(|| JobView::new(job, &config));
        self.db.read_page(&QueryPlan::from_query(Partition::Job, query), query, to_view).await
    }

    /// Queues the job again, with `answer` in its prompt.
    pub async fn answer_job(&self, id: JobId, audit_entry: &AuditEntry, answer: &str) -> Result<JobView> {
        require(!answer.trim().is_empty(), "answer", "is empty")?;
        require_max_bytes(MAX_ANSWER_BYTES, "answer", Some(answer))?;
        self.change_job(id, audit_entry, |job, _| job.answer(answer.trim())).await
    }

    /// A running job's runner learns of the cancellation at its next heartbeat.
    pub async fn cancel_job(&self, id: JobId, audit_entry: &AuditEntry) -> Result<JobView> {
        self.change_job(id, audit_entry, Job::cancel).await
    }

    /// Publishes the commits of a job whose push has failed again, with the current workspace and connections.
    pub async fn retry_job(&self, id: JobId, audit_entry: &AuditEntry) -> Result<JobView> {
        let job = self
            .db
            .transact(async |txn| {
                let job = read_visible_job(txn, id, None).await?;
                retry_push(txn, job).await?;
                txn.append_audit_entry(audit_entry.clone());
                read_visible_job(txn, id, None).await
            })
            .await?;
        self.build_job_view(job).await
    }

    /// Commits an admin's `change` together with `audit_entry`.
    pub(super) async fn change_job(
        &self,
        id: JobId,
        audit_entry: &AuditEntry,
        change: impl Fn(&mut Job, Time) -> Result<(), InvalidJobTransition>,
    ) -> Result<JobView> {
        let job = self
            .db
            .transact(async |txn| {
                let now = txn.now;
                let mut job = read_visible_job(txn, id, None).await?;
                update_job(txn, &mut job, |job| change(job, now)).await?;
                txn.append_audit_entry(audit_entry.clone());
                Ok(job)
            })
            .await?;
        self.build_job_view(job).await
    }

    /// Builds the view with its prompt and payload, and with its execution plan if the job is leased.
    pub(super) async fn build_job_view(&self, job: Job) -> Result<JobView> {
        let origin = &job.spec.origin;
        // A view holds several copies of its event, so views of large events are built one at a time.
        let _permit = self.deliveries.acquire_parse_permit(if origin.is_truncated { MAX_BODY_BYTES } else { 0 }).await;
        let full_event = match origin.get_event_payload() {
            Some(id) => self.deliveries.load_untruncated_event(id).await?,
            None => None,
        };
        let ticket = self.load_full_ticket(&job.spec, full_event.as_ref()).await?;
        let comment = full_event.as_ref().map_or(&origin.comment, |event| &event.comment);
        let payload = full_event.as_ref().map_or(&origin.payload, |event| &event.payload).clone();
        let previous_keys =
            job.spec.previous_results.iter().filter_map(|result| result.job).map(keys::job_key).collect();
        let previous_jobs: Vec<Job> = self.db.get_existing(previous_keys).await?;
        let config = self.db.load_config().await?;
        let comment_body = comment.as_ref().map(|comment| &*comment.body);
        let prompt = compose_prompt(&job, ticket.as_ref(), comment_body, payload.as_ref(), &previous_jobs, &config);
        let plan = job.lease_until.map(|_| job.build_execution_plan(&config, &previous_jobs));
        Ok(JobView { prompt: Some(prompt), payload, plan, ..JobView::new(job, &config) })
    }

    /// The job's ticket with any truncated text restored. `full_event` is the event that caused the job.
    async fn load_full_ticket(&self, spec: &JobSpec, full_event: Option<&Event>) -> Result<Option<Ticket>> {
        let Some(mut ticket) = spec.ticket.clone() else { return Ok(None) };
        let later_event = match &spec.origin.ticket_payload {
            Some(id) if Some(id.as_str()) != spec.origin.get_event_payload() => {
                self.deliveries.load_untruncated_event(id).await?
            }
            _ => None,
        };
        if let Some(original) = later_event.as_ref().or(full_event).and_then(|event| event.ticket.as_ref()) {
            ticket.restore_text(original);
        }
        Ok(Some(ticket))
    }
}
