//! Leasing a job to a runner, and starting, renewing and releasing the lease. `completion` and `expiry` end it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_api_types::runner::{Lease, Progress, Renewal};
use beckon_domain::config::Config;
use beckon_domain::config::resources::Agent;
use beckon_domain::id::JobId;
use beckon_domain::job::{Fence, Job, SpendSource, format_queue_name};
use beckon_domain::states::JobState;
use beckon_sources::signature::sha256_hex;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::access::read_visible_job;
use super::attempt_cost::{SpendReport, read_job_with_spend, write_job_with_charge};
use super::{JobService, PushPermissionChecker};
use crate::config::require_resource;
use crate::execution::concurrency::{JobAdmission, check_admission};
use crate::execution::job_transitions::update_job;
use crate::options::RuntimeOptions;
use crate::ports::{Index, IndexEntry, Key, Range};
use crate::spend::budgets::find_reached_cap;
use crate::storage::{Db, Record, Txn, keys};
use crate::util::{lock, random_bytes};
use crate::{Error, Result};

const JOB_TOKEN_PREFIX: &str = "bkj_";
/// How many candidates are read from each job queue at a time.
const CANDIDATE_BATCH_SIZE: usize = 32;
/// How many jobs one search tries to lease before it gives up.
const MAX_LEASE_ATTEMPTS: usize = 200;
const CONTENTION_DELAY: Duration = Duration::from_millis(10);

struct LeasedJob {
    job: Job,
    token: String,
}

enum SearchResult {
    Leased(Box<LeasedJob>),
    NoCandidates,
    /// There were candidates, but none could be leased.
    Contended,
}

/// Keeps a job's key in [`LeaseService::leasing_keys`] until it is dropped.
struct LeaseAttemptGuard<'a> {
    leasing_keys: &'a Mutex<HashSet<Key>>,
    key: &'a Key,
}

impl Drop for LeaseAttemptGuard<'_> {
    fn drop(&mut self) {
        lock(self.leasing_keys).remove(self.key);
    }
}

/// Returns the running job that `token` was issued for, and makes the commit conditional on that job.
pub async fn authenticate_job_token(txn: &mut Txn<'_>, token: &str) -> Result<Job> {
    let id = token.strip_prefix(JOB_TOKEN_PREFIX).and_then(|rest| rest.split('_').next()?.parse().ok());
    let id = id.ok_or(Error::Unauthorized("this needs a job's token, which its agent has as BECKON_JOB_TOKEN"))?;
    let job = txn
        .get::<Job>(keys::job_key(id))
        .await?
        .filter(|job| job.state == JobState::Running && job.token_hash == Some(sha256_hex(token.as_bytes())))
        .ok_or(Error::Unauthorized("the token's job is not running"))?;
    txn.require_unchanged(job.key());
    Ok(job)
}

pub struct LeaseService {
    pub(super) db: Db,
    pub(super) options: RuntimeOptions,
    jobs: Arc<JobService>,
    pub(super) push_permissions: PushPermissionChecker,
    /// The jobs that this process is trying to lease. Concurrent requests skip them, which avoids write conflicts.
    leasing_keys: Mutex<HashSet<Key>>,
    is_shutting_down: AtomicBool,
}

impl LeaseService {
    pub(crate) fn new(
        db: Db,
        options: RuntimeOptions,
        jobs: Arc<JobService>,
        push_permissions: PushPermissionChecker,
    ) -> Self {
        Self {
            db,
            options,
            jobs,
            push_permissions,
            leasing_keys: Mutex::default(),
            is_shutting_down: AtomicBool::new(false),
        }
    }

    /// Leases the oldest job that `agent` may take. Waits for one up to `timeout`, within `max_poll_duration`.
    pub async fn lease_job(&self, agent: &str, timeout: Duration) -> Result<Option<Lease>> {
        let deadline = Instant::now() + timeout.min(self.options.max_poll_duration);
        let mut config = self.db.load_config().await?;
        loop {
            let job_available = self.db.job_signal().notified();
            let wake_at = match self.search_ready_jobs(&config, agent).await? {
                SearchResult::Leased(leased) => {
                    let LeasedJob { job, token } = *leased;
                    return Ok(Some(Lease { epoch: job.epoch, token, job: self.jobs.build_job_view(job).await? }));
                }
                SearchResult::NoCandidates => deadline,
                SearchResult::Contended => deadline.min(Instant::now() + CONTENTION_DELAY),
            };
            if self.is_shutting_down.load(Ordering::SeqCst) {
                return Ok(None);
            }
            if tokio::time::timeout_at(wake_at, job_available).await.is_err() && wake_at == deadline {
                return Ok(None);
            }
            config = self.db.load_config().await?;
        }
    }

    /// Ends every current and future long poll immediately, so that a shutdown does not wait for them.
    pub fn end_long_polls(&self) {
        self.is_shutting_down.store(true, Ordering::SeqCst);
        self.db.job_signal().notify_waiters();
    }

    async fn search_ready_jobs(&self, config: &Arc<Config>, agent: &str) -> Result<SearchResult> {
        let roles = &require_resource::<Agent>(config, agent)?.spec.roles;
        let mut queue_names: Vec<_> = roles.iter().map(|role| format_queue_name(None, Some(role))).collect();
        queue_names.extend([format_queue_name(None, None), format_queue_name(Some(agent), None)]);
        let mut after = None;
        let mut attempt_count = 0;
        loop {
            let mut candidates = self.list_candidates(&queue_names, after.as_ref()).await?;
            for candidate in &candidates {
                let Some(_guard) = self.try_lock_job(&candidate.item_key) else { continue };
                attempt_count += 1;
                if let Some(leased) = self.try_lease_job(config, agent, &candidate.item_key).await? {
                    return Ok(SearchResult::Leased(Box::new(leased)));
                }
            }
            if candidates.is_empty() && after.is_none() {
                return Ok(SearchResult::NoCandidates);
            }
            if candidates.len() < CANDIDATE_BATCH_SIZE || attempt_count >= MAX_LEASE_ATTEMPTS {
                return Ok(SearchResult::Contended);
            }
            after = candidates.pop().map(|last| last.sort);
        }
    }

    /// The oldest ready jobs of all `queue_names` past the sort key `after`.
    async fn list_candidates(&self, queue_names: &[String], after: Option<&String>) -> Result<Vec<IndexEntry>> {
        let reads = queue_names.iter().map(|name| {
            let range =
                Range { after: after.cloned(), ..Range::new(keys::ready_partition(name), CANDIDATE_BATCH_SIZE) };
            self.db.store().index_range(Index::Wake, range)
        });
        let mut candidates = try_join_all(reads).await?.concat();
        candidates.sort_by(|a, b| a.sort.cmp(&b.sort));
        candidates.truncate(CANDIDATE_BATCH_SIZE);
        Ok(candidates)
    }

    fn try_lock_job<'a>(&'a self, key: &'a Key) -> Option<LeaseAttemptGuard<'a>> {
        let is_inserted = lock(&self.leasing_keys).insert(key.clone());
        is_inserted.then(|| LeaseAttemptGuard { leasing_keys: &self.leasing_keys, key })
    }

    /// Leases the job, blocks it on a concurrency scope, or cancels it if its run or ticket has reached a spend cap.
    async fn try_lease_job(&self, config: &Arc<Config>, agent: &str, key: &Key) -> Result<Option<LeasedJob>> {
        let lease_duration = config.settings.get_lease_duration();
        let txn = self.db.begin().with_config(config);
        txn.run(async |txn| {
            let Some(mut job) = txn.get::<Job>(key.clone()).await?.filter(Job::is_ready) else { return Ok(None) };
            let now = txn.now;
            let token = format!("{JOB_TOKEN_PREFIX}{}_{}", job.id, hex::encode(random_bytes::<24>()));
            if let Some(cap) = find_reached_cap(txn, &job).await?.filter(|_| !job.is_approved()) {
                update_job(txn, &mut job, |job| job.cancel_at_spend_cap(cap, now)).await?;
                return Ok(None);
            }
            let admission = check_admission(txn, &job).await?;
            let change = |job: &mut Job| match admission {
                JobAdmission::Blocked(scope) => job.block_on_scope(scope),
                JobAdmission::Admitted(scopes) => {
                    scopes.into_iter().for_each(|scope| job.add_scope(scope));
                    job.token_hash = Some(sha256_hex(token.as_bytes()));
                    job.lease(agent, now, lease_duration)
                }
            };
            update_job(txn, &mut job, change).await?;
            Ok(job.lease_until.is_some().then_some(LeasedJob { job, token }))
        })
        .await
    }

    pub async fn authenticate_job(&self, token: &str) -> Result<Job> {
        authenticate_job_token(&mut self.db.begin(), token).await
    }

    pub async fn start_job(&self, id: JobId, fence: Fence<'_>) -> Result<Renewal> {
        let lease_duration = self.db.load_config().await?.settings.get_lease_duration();
        self.db
            .transact(async |txn| {
                let now = txn.now;
                let mut job = read_visible_job(txn, id, Some(fence.agent)).await?;
                update_job(txn, &mut job, |job| job.start(fence, now, lease_duration)).await
            })
            .await?;
        Ok(self.build_renewal(lease_duration))
    }

    /// Charges `progress` even if the lease is not renewed. Cancels a job that has reached one of its rule's caps.
    pub async fn heartbeat(&self, id: JobId, agent: &str, progress: Progress) -> Result<Renewal> {
        let config = self.db.load_config().await?;
        let lease_duration = config.settings.get_lease_duration();
        let fence = Fence { agent, epoch: progress.epoch };
        let is_agent_running = !progress.agent_finished;
        let report = SpendReport::from_progress(progress, SpendSource::Heartbeat);
        let txn = self.db.begin().with_config(&config);
        let rejection = txn
            .run(async |txn| {
                let now = txn.now;
                let mut job = read_job_with_spend(txn, id, fence, &report).await?;
                let mut rejection = job.heartbeat(fence, now, lease_duration).err().map(Error::from);
                if rejection.is_none()
                    && is_agent_running
                    && !job.is_approved()
                    && let Some(cap) = find_reached_cap(txn, &job).await?
                {
                    rejection = Some(Error::Conflict(format!("job {id} has reached a spend cap. {cap}")));
                    update_job(txn, &mut job, |job| job.cancel_at_spend_cap(cap, now)).await?;
                }
                write_job_with_charge(txn, &mut job);
                Ok(rejection)
            })
            .await?;
        rejection.map_or(Ok(self.build_renewal(lease_duration)), Err)
    }

    pub async fn release_job(&self, id: JobId, agent: &str, progress: Progress) -> Result<()> {
        let fence = Fence { agent, epoch: progress.epoch };
        let report = SpendReport::from_progress(progress, SpendSource::Release);
        self.db
            .transact(async |txn| {
                let now = txn.now;
                let mut job = read_job_with_spend(txn, id, fence, &report).await?;
                update_job(txn, &mut job, |job| job.release(fence, now)).await?;
                write_job_with_charge(txn, &mut job);
                Ok(())
            })
            .await
    }

    fn build_renewal(&self, lease_duration: Duration) -> Renewal {
        Renewal {
            lease_seconds: lease_duration.as_secs(),
            heartbeat_seconds: self.options.heartbeat_interval.min(lease_duration / 3).as_secs(),
        }
    }
}
