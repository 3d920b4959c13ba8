//! Syncing a pull request: reading its state from the code host, and committing what follows from that.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::code_host::PullRequestSnapshot;
use beckon_domain::config::Config;
use beckon_domain::config::resources::Saved;
use beckon_domain::id::PullRequestId;
use beckon_domain::providers::Connection;
use beckon_domain::pull_request::{Details, OwnerStatus, PullRequest, SyncScope};
use beckon_sources::CallError;
use beckon_sources::traits::CodeHost;
use futures::future::{join_all, try_join};

use super::observation::{Observation, SyncSettings, apply_observation, record_sync_failure};
use crate::execution::pull_request_transitions::{OwnerRecord, read_pull_requests};
use crate::providers::{CallLimiter, ProviderClients};
use crate::storage::{Db, keys};
use crate::{Error, Result};

/// Well below a worker's timeout.
const READ_TIMEOUT: Duration = Duration::from_secs(40);
/// How often a sync starts again at once because the record changed while it read the code host.
const MAX_SYNC_ATTEMPTS: usize = 3;
const CONTENTION_DELAY: Duration = Duration::from_secs(1);
/// Further failed checks are given to the agent with their output only.
const MAX_LOGS: usize = 10;

pub struct PullRequestSync {
    pub(crate) db: Db,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
}

impl PullRequestSync {
    /// The periodic sync. If it cannot commit, the pull request stays due for the next tick.
    pub async fn sync_if_due(&self, id: PullRequestId) -> Result<()> {
        let is_due =
            |pull_request: &PullRequest| pull_request.is_open() && pull_request.schedule.due_at <= self.db.now();
        self.sync_pull_request(id, SyncScope::Summary, is_due).await.map(drop)
    }

    /// Returns when to try again, if concurrent changes kept it from committing.
    pub async fn sync_after_change(
        &self,
        id: PullRequestId,
        scope: SyncScope,
        changed_at: Option<Time>,
    ) -> Result<Option<Time>> {
        let is_needed =
            |pull_request: &PullRequest| changed_at.is_none_or(|time| pull_request.schedule.details_read_at <= time);
        self.sync_pull_request(id, scope, is_needed).await
    }

    async fn sync_pull_request(
        &self,
        id: PullRequestId,
        scope: SyncScope,
        is_needed: impl Fn(&PullRequest) -> bool,
    ) -> Result<Option<Time>> {
        for _ in 0..MAX_SYNC_ATTEMPTS {
            let mut txn = self.db.begin();
            let record = txn.get::<PullRequest>(keys::pull_request_key(id)).await?;
            let Some(pull_request) = record.filter(&is_needed) else { return Ok(None) };
            let config = txn.load_config().await?;
            let owner = OwnerRecord::read(&mut txn, pull_request.owner).await?;
            let status = owner.read_status(&mut txn, &pull_request).await?;
            let observation = match self.observe_with_limits(&pull_request, status, scope, &config).await {
                Ok(observation) => observation,
                Err(error @ (Error::Unavailable(_) | Error::NotReady(_))) => return Err(error),
                Err(error) => {
                    tracing::warn!(pull_request = pull_request.get_url(), %error, "could not sync a pull request");
                    return self.db.transact(async |txn| record_sync_failure(txn, id, &error).await).await;
                }
            };
            let was_ticket_closed = matches!(&owner, OwnerRecord::Run(run) if run.outlives_ticket);
            let observation =
                Observation { was_ticket_closed, needs_confirmation: scope == SyncScope::Full, ..observation };
            if self.db.transact(async |txn| apply_observation(txn, &pull_request, &observation).await).await? {
                return Ok(None);
            }
        }
        Ok(Some(self.db.now() + CONTENTION_DELAY))
    }

    async fn observe_with_limits(
        &self,
        pull_request: &PullRequest,
        status: OwnerStatus,
        scope: SyncScope,
        config: &Config,
    ) -> Result<Observation> {
        let saved = find_connection(config, pull_request)?;
        let tracker = self.clients.require_tracker(saved).await?;
        let reader = HostReader { host: tracker.require_code_host()?, pull_request, now: self.db.now() };
        let settings = SyncSettings::new(config, pull_request);
        let read = async {
            let result = tokio::time::timeout(READ_TIMEOUT, reader.observe(&settings, status, scope)).await;
            let message = format!("no answer within {} seconds", READ_TIMEOUT.as_secs());
            result.unwrap_or(Err(CallError::Retryable { message, retry_after: None }))
        };
        self.call_limiter.call_destination(&saved.name, Box::pin(read)).await
    }

    /// Adds the others' URLs to the description of each of `ids`. Idempotent.
    pub async fn link_pull_requests(&self, ids: &[PullRequestId]) -> Result<()> {
        let pull_requests = read_pull_requests(&mut self.db.begin(), ids).await?;
        let config = self.db.load_config().await?;
        for pull_request in &pull_requests {
            let others = pull_requests.iter().filter(|other| other.id != pull_request.id);
            let urls = Vec::from_iter(others.map(|other| other.get_url().to_owned()));
            let saved = find_connection(&config, pull_request)?;
            let tracker = self.clients.require_tracker(saved).await?;
            let host = tracker.require_code_host()?;
            let request = async {
                let snapshot = host.get_pull_request(&pull_request.repository, pull_request.number).await?;
                host.link_pull_requests(&snapshot, &urls).await
            };
            self.call_limiter.call_destination(&saved.name, request).await?;
        }
        Ok(())
    }
}

/// The connection that opened it, or else another one on the same site.
fn find_connection<'a>(config: &'a Config, pull_request: &PullRequest) -> Result<&'a Saved<Connection>> {
    let name = &pull_request.connection;
    let saved =
        config.connections.get(name).or_else(|| config.find_writer_connection(&pull_request.host_ticket.site, None));
    saved.map(|saved| &**saved).ok_or_else(|| Error::not_found("connection", name))
}

/// The calls of one sync.
struct HostReader<'a> {
    host: &'a dyn CodeHost,
    pull_request: &'a PullRequest,
    /// When the sync began.
    now: Time,
}

impl HostReader<'_> {
    /// Decides on a copy of the record, to learn which further calls the decision needs.
    async fn observe(
        &self,
        settings: &SyncSettings<'_>,
        status: OwnerStatus,
        scope: SyncScope,
    ) -> Result<Observation, CallError> {
        let Self { host, pull_request, now } = *self;
        let snapshot = host.get_pull_request(&pull_request.repository, pull_request.number).await?;
        let mut observation = Observation { snapshot, ..Observation::default() };
        let snapshot = &observation.snapshot;
        if status == OwnerStatus::Ended || !pull_request.needs_details(snapshot, scope, now) {
            return Ok(observation);
        }
        let details = self.read_details(snapshot).await?;
        let decision = pull_request.clone().observe(snapshot, Some(&details), settings.to_context(status, now));
        if let Some(feedback) = &decision.feedback {
            let read_log = |check| host.read_check_log(&snapshot.repository, check, feedback.get_max_log_bytes());
            let logs = join_all(Vec::from_iter(feedback.failed_checks.iter().take(MAX_LOGS).map(read_log))).await;
            let describe_error = |error| format!("(The log could not be read: {error})");
            observation.logs = logs.into_iter().map(|log| log.unwrap_or_else(describe_error)).collect();
        }
        if decision.marks_ready {
            observation.mark_ready_result = Some(match host.mark_ready(snapshot).await {
                Err(error) if error.is_retryable() => return Err(error),
                result => result.map_err(|error| error.to_string()),
            });
        }
        observation.has_logs = decision.feedback.is_some();
        Ok(Observation { details: Some(details), ..observation })
    }

    async fn read_details(&self, snapshot: &PullRequestSnapshot) -> Result<Details, CallError> {
        let (checks, reviews) = try_join(self.host.list_checks(snapshot), self.host.read_reviews(snapshot)).await?;
        let mut details = Details { checks, reviews, read_at: self.now, ..Details::default() };
        if self.pull_request.needs_base_checks(&snapshot.head, &details.checks) {
            details.base_checks = default_if_rejected(self.host.list_base_checks(snapshot).await)?;
        }
        if !self.pull_request.knows_head(&snapshot.head) {
            details.is_head_by_bot = default_if_rejected(self.host.is_head_by_bot(snapshot).await)?;
        }
        Ok(details)
    }
}

/// For information that a sync can do without, if the token may not read it.
fn default_if_rejected<T: Default>(result: Result<T, CallError>) -> Result<T, CallError> {
    result.or_else(|error| if error.is_retryable() { Err(error) } else { Ok(T::default()) })
}
