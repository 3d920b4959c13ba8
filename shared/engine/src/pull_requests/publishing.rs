//! The calls with which a runner publishes approved commits: announcing a push, and opening its pull request.

use std::sync::Arc;

use beckon_api_types::runner::{PushPermission, PushRequest};
use beckon_domain::code_host::{PullRequestSnapshot, PullRequestState};
use beckon_domain::config::Config;
use beckon_domain::id::JobId;
use beckon_domain::job::{Fence, Job, JobRepository};
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::pull_request::{Owner, PullRequest};
use beckon_domain::report::format_details_link;
use beckon_domain::report::lifecycle_event::build_pull_request_data;
use beckon_domain::ticket_state::OwnPush;
use beckon_domain::util::text;
use beckon_domain::util::validation::require_value;
use beckon_sources::signature::sha256_hex;
use beckon_sources::traits::{CodeHost, PullRequestDraft};

use super::links::{update_state, write_links};
use crate::execution::pull_request_transitions::{OwnerRecord, read_pull_requests};
use crate::jobs::access::require_running_job;
use crate::providers::{CallLimiter, ProviderClients};
use crate::reporting::lifecycle_events::emit_event;
use crate::storage::{Db, IdSeries, Txn, keys};
use crate::tickets::state::read_ticket_state;
use crate::{Error, Result};

pub struct PublishService {
    pub(crate) db: Db,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
}

/// One repository of a job that is being published.
struct Publication<'a> {
    job: &'a Job,
    repository: JobRepository<'a>,
    /// The pull request that the job's owner already has in the repository.
    record: Option<PullRequest>,
}

impl PublishService {
    /// Refuses a push to the branch of a merged or closed pull request, and records the head as Beckon's. Idempotent.
    pub async fn prepare_push(&self, id: JobId, agent: &str, request: PushRequest) -> Result<PushPermission> {
        let PushRequest { epoch, repository, head } = request;
        let is_sha = matches!(head.len(), 40 | 64) && head.bytes().all(|digit| digit.is_ascii_hexdigit());
        require_value(is_sha, "head", &head, "give a 40- or 64-digit hexadecimal SHA")?;
        let job = self.require_publishing_job(id, Fence { agent, epoch }).await?;
        let config = self.db.load_config().await?;
        let publication = self.read_publication(&job, &config, repository.as_deref()).await?;
        if publication.record.as_ref().is_some_and(|record| record.published_by == id) {
            return Ok(PushPermission { required: false });
        }
        let saved = publication.repository.connection;
        let Some(tracker) = self.clients.create_tracker_client(&saved.name, &saved.spec).await? else {
            return Ok(PushPermission { required: true });
        };
        let request = publication.find_snapshot(tracker.require_code_host()?);
        let Some(snapshot) =
            self.call_limiter.call_destination(&saved.name, request).await.map_err(Error::for_runner)?
        else {
            return Ok(PushPermission { required: true });
        };
        if snapshot.head == head {
            return Ok(PushPermission { required: false });
        }
        if snapshot.state != PullRequestState::Open {
            return Err(build_ended_error(&snapshot));
        }
        self.db.transact(async |txn| record_push(txn, &job, &snapshot, &head).await.map(drop)).await?;
        Ok(PushPermission { required: true })
    }

    /// Opens the pull request for the pushed commits, unless there is one, and returns its URL. `None` if the
    /// repository's connection has no token. Idempotent.
    pub async fn open_pull_request(
        &self,
        id: JobId,
        fence: Fence<'_>,
        repository: Option<&str>,
    ) -> Result<Option<String>> {
        let job = self.require_publishing_job(id, fence).await?;
        let config = self.db.load_config().await?;
        let publication = self.read_publication(&job, &config, repository).await?;
        let saved = publication.repository.connection;
        let Some(tracker) = self.clients.create_tracker_client(&saved.name, &saved.spec).await? else {
            return Ok(None);
        };
        let request = publication.find_or_create(tracker.require_code_host()?, &config);
        let snapshot = self.call_limiter.call_destination(&saved.name, request).await.map_err(Error::for_runner)?;
        self.db.transact(async |txn| publication.record_opening(txn, &snapshot).await).await?;
        Ok(Some(snapshot.ticket.url))
    }

    async fn require_publishing_job(&self, id: JobId, fence: Fence<'_>) -> Result<Job> {
        let job = require_running_job(&self.db, id, fence).await?;
        if !job.is_approved() || job.get_proposal().is_none() {
            return Err(Error::Forbidden(format!("job {id} has no pull request that has passed the guardrails")));
        }
        Ok(job)
    }

    async fn read_publication<'a>(
        &self,
        job: &'a Job,
        config: &'a Config,
        name: Option<&str>,
    ) -> Result<Publication<'a>> {
        let repository = job.find_repository(config, name).ok_or_else(|| {
            let name = name.map(|name| format!(" `{}`", text::to_single_line(name, 200))).unwrap_or_default();
            Error::NotFound(format!("job {} has no repository{name} on a code host's connection", job.id))
        })?;
        let mut txn = self.db.begin();
        let records = match &job.spec.pull_request {
            Some(target) => read_pull_requests(&mut txn, &[target.id]).await?,
            None => {
                let mut records = read_pull_requests(&mut txn, &job.pull_requests).await?;
                records.extend(
                    OwnerRecord::read(&mut txn, Owner::from_job(job)).await?.read_pull_requests(&mut txn).await?,
                );
                records.retain(|record| text::eq_ignore_case(&record.repository, repository.name));
                records
            }
        };
        Ok(Publication { job, repository, record: records.into_iter().next() })
    }
}

impl Publication<'_> {
    /// The pull request that the push goes to, if it exists.
    async fn find_snapshot(&self, host: &dyn CodeHost) -> Result<Option<PullRequestSnapshot>> {
        let name = self.repository.name;
        let ticket = self.job.spec.ticket.as_ref().filter(|_| self.job.get_pull_request().is_some());
        let ticket_number = ticket.and_then(|ticket| ticket.get_number().parse().ok());
        Ok(match self.record.as_ref().map(|record| record.number).or(ticket_number) {
            Some(number) => Some(host.get_pull_request(name, number).await?),
            None => host.find_pull_request(name, &self.job.get_publish_branch()).await?,
        })
    }

    async fn find_or_create(&self, host: &dyn CodeHost, config: &Config) -> Result<PullRequestSnapshot> {
        let job = self.job;
        if let Some(snapshot) = self.find_snapshot(host).await? {
            // A pull request that ended just before the push does not have the commits.
            let is_announced =
                |record: &PullRequest| record.published_by == job.id || record.is_last_head(&snapshot.head);
            let has_commits = job.observed.list_commits().any(|commits| commits.head == snapshot.head)
                || self.record.as_ref().is_some_and(is_announced);
            let is_usable = snapshot.state == PullRequestState::Open || has_commits;
            return if is_usable { Ok(snapshot) } else { Err(build_ended_error(&snapshot)) };
        }
        let proposal = job.get_proposal().expect("a job that is being published has a proposal");
        let details_link = match Owner::from_job(job) {
            Owner::Run(id) => format_details_link(config, "runs", id),
            Owner::Job(id) => format_details_link(config, "jobs", id),
        };
        let branch = &job.get_publish_branch();
        let draft = PullRequestDraft {
            repository: self.repository.name,
            branch,
            base: self.repository.base_branch,
            title: proposal.title.as_deref().unwrap_or_default(),
            description: &job.describe_pull_request(proposal, details_link),
            reference: &sha256_hex(branch.as_bytes())[..12],
        };
        Ok(host.create_pull_request(&draft).await?)
    }

    /// Also records the pull request of a job that was cancelled meanwhile, so that its state is tracked.
    async fn record_opening(&self, txn: &mut Txn<'_>, snapshot: &PullRequestSnapshot) -> Result<()> {
        let Some(mut job) = txn.get::<Job>(keys::job_key(self.job.id)).await? else { return Ok(()) };
        let is_in_repository =
            |name: Option<&str>| name.is_none_or(|name| text::eq_ignore_case(name, self.repository.name));
        let commits = job.observed.list_commits().find(|commits| is_in_repository(commits.repository.as_deref()));
        let head = commits.map_or(&snapshot.head, |commits| &commits.head);
        let mut pull_request = match record_push(txn, &job, snapshot, head).await? {
            Some(pull_request) => pull_request,
            // It is someone else's pull request.
            None if job.get_pull_request().is_some() => return Ok(()),
            None => self.create_record(txn, snapshot).await?,
        };
        pull_request.published_by = job.id;
        if pull_request.owner == Owner::from_job(&job) {
            pull_request.cost = pull_request.cost.max(job.get_cumulative_cost());
        }
        txn.put(&pull_request);
        if !job.pull_requests.contains(&pull_request.id) {
            job.pull_requests.push(pull_request.id);
            txn.put(&job);
        }
        Ok(())
    }

    async fn create_record(&self, txn: &mut Txn<'_>, snapshot: &PullRequestSnapshot) -> Result<PullRequest> {
        let id = txn.allocate_id(IdSeries::PullRequest).await?;
        let config = txn.load_config().await?;
        let mut pull_request =
            PullRequest::new(id, self.job, &self.repository.connection.name, snapshot, &config, txn.now);
        write_links(txn, &mut pull_request).await?;
        emit_event(txn, Topic::PullRequestOpened, || build_pull_request_data(&pull_request)).await?;
        Ok(pull_request)
    }
}

/// Records `head` as Beckon's commit, and returns the pull request's record if Beckon owns it.
async fn record_push(
    txn: &mut Txn<'_>,
    job: &Job,
    snapshot: &PullRequestSnapshot,
    head: &str,
) -> Result<Option<PullRequest>> {
    let identity = snapshot.ticket.identity();
    let state = read_ticket_state(txn, &identity).await?;
    let mut previous_push = state.own_push.filter(|push| push.job == job.id);
    if let Some(ticket) = job.spec.ticket.as_ref().filter(|ticket| previous_push.is_none() && ticket.code.is_some()) {
        previous_push = read_ticket_state(txn, &ticket.identity()).await?.own_push;
    }
    let push = OwnPush::new(job, head, previous_push.as_ref());
    for identity in [&identity, &snapshot.branch_identity] {
        update_state(txn, identity, |state| state.own_push = Some(push.clone())).await?;
    }
    let Some(id) = state.pull_request else { return Ok(None) };
    let mut record = txn.get::<PullRequest>(keys::pull_request_key(id)).await?;
    if let Some(pull_request) = &mut record {
        pull_request.record_push(job, head);
        txn.put(pull_request);
    }
    Ok(record)
}

fn build_ended_error(snapshot: &PullRequestSnapshot) -> Error {
    Error::Conflict(format!(
        "pull request {} is {}, so nothing is pushed to its branch `{}`",
        snapshot.ticket.url, snapshot.state, snapshot.branch
    ))
}
