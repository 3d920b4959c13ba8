//! The consequences of events, jobs and runs for the pull requests that Beckon owns. Most only request a sync.

use std::time::Duration;

use beckon_domain::config::Config;
use beckon_domain::delivery::Delivery;
use beckon_domain::event::Event;
use beckon_domain::id::PullRequestId;
use beckon_domain::job::{Job, JobSpec};
use beckon_domain::origin::JobOrigin;
use beckon_domain::playbook::run::Run;
use beckon_domain::providers::EventKind;
use beckon_domain::pull_request::{FeedbackCapacity, Owner, OwnerStatus, PullRequest, SyncScope};
use beckon_domain::report::{ReportContext, Subject, draft_pull_request_notice, has_report_footer};
use beckon_domain::states::{JobState, RunState};

use crate::Result;
use crate::outbox::EffectKind;
use crate::reporting::reports::enqueue_reports;
use crate::storage::{Txn, keys};
use crate::tickets::state::read_ticket_state;

/// The record that owns a pull request.
pub enum OwnerRecord {
    Run(Box<Run>),
    Job(Box<Job>),
    /// It has been erased, or is past its retention.
    Missing,
}

impl OwnerRecord {
    pub async fn read(txn: &mut Txn<'_>, owner: Owner) -> Result<Self> {
        let record = match owner {
            Owner::Run(id) => txn.get(keys::run_key(id)).await?.map(Box::new).map(Self::Run),
            Owner::Job(id) => txn.get(keys::job_key(id)).await?.map(Box::new).map(Self::Job),
        };
        Ok(record.unwrap_or(Self::Missing))
    }

    pub async fn read_pull_requests(&self, txn: &mut Txn<'_>) -> Result<Vec<PullRequest>> {
        match self {
            Self::Run(run) => read_pull_requests(txn, &run.pull_requests).await,
            Self::Job(job) => read_pull_requests(txn, &job.pull_requests).await,
            Self::Missing => Ok(Vec::new()),
        }
    }

    /// What a follow-up takes from the owner.
    pub fn to_follow_up_spec(&self, config: &Config) -> JobSpec {
        match self {
            Self::Run(run) => run.to_follow_up_spec(config),
            Self::Job(job) => job.to_follow_up_spec(),
            Self::Missing => JobSpec::default(),
        }
    }

    /// An owner runs one follow-up at a time, for all of its pull requests.
    pub async fn read_status(&self, txn: &mut Txn<'_>, pull_request: &PullRequest) -> Result<OwnerStatus> {
        let is_waiting_for_merge = match self {
            Self::Run(run) if run.result.is_none() => run.state() == RunState::InReview,
            Self::Job(job) if job.state != JobState::Cancelled && !is_job_withdrawn(txn, job).await? => {
                job.state == JobState::Succeeded
            }
            _ => return Ok(OwnerStatus::Ended),
        };
        if !is_waiting_for_merge {
            return Ok(OwnerStatus::Busy);
        }
        if let Some(job_id) = pull_request.follow_up_job {
            let job = txn.get::<Job>(keys::job_key(job_id)).await?;
            let target =
                job.filter(|job| job.state == JobState::Queued && job.epoch == 0).and_then(|job| job.spec.pull_request);
            let capacity = target.and_then(|target| FeedbackCapacity::from_target(&target));
            return Ok(capacity.map_or(OwnerStatus::Busy, OwnerStatus::FollowUpQueued));
        }
        let has_follow_up = self.read_pull_requests(txn).await?.iter().any(|sibling| sibling.follow_up_job.is_some());
        Ok(if has_follow_up { OwnerStatus::Busy } else { OwnerStatus::Ready })
    }
}

async fn is_job_withdrawn(txn: &mut Txn<'_>, job: &Job) -> Result<bool> {
    let Some(ticket) = &job.spec.ticket else { return Ok(false) };
    Ok(read_ticket_state(txn, &ticket.identity()).await?.has_withdrawn_job(job))
}

pub async fn read_pull_requests(txn: &mut Txn<'_>, ids: &[PullRequestId]) -> Result<Vec<PullRequest>> {
    txn.prefetch(ids.iter().copied().map(keys::pull_request_key).collect()).await?;
    let mut pull_requests = Vec::new();
    for &id in ids {
        pull_requests.extend(txn.get::<PullRequest>(keys::pull_request_key(id)).await?);
    }
    Ok(pull_requests)
}

pub fn request_sync(txn: &mut Txn<'_>, id: PullRequestId) {
    txn.add_effect(EffectKind::SyncPullRequest { id, scope: SyncScope::Full, changed_at: None }, Duration::ZERO);
}

/// Requests a sync of the pull request that `event` is about, and after a push, of those that target that branch.
pub async fn apply_code_event(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event) -> Result<()> {
    if event.comment.as_ref().is_some_and(|comment| has_report_footer(&comment.body, None)) {
        return Ok(());
    }
    let state = read_ticket_state(txn, &event.get_ticket_id()).await?;
    let is_push = matches!(event.kind, EventKind::Push | EventKind::RepositoryActivity);
    let incoming = state.incoming_pull_requests.iter().filter(|_| is_push).map(|id| (*id, SyncScope::Summary));
    for (id, scope) in state.pull_request.map(|id| (id, SyncScope::Full)).into_iter().chain(incoming) {
        txn.add_effect(
            EffectKind::SyncPullRequest { id, scope, changed_at: Some(delivery.received_at) },
            Duration::ZERO,
        );
    }
    Ok(())
}

/// Feedback that arrived while the run was busy is handled once it is idle.
pub fn on_run_changed(txn: &mut Txn<'_>, previous: Option<&Run>, run: &Run) {
    let is_idle = |run: &Run| run.state() == RunState::InReview && run.job.is_none();
    let is_ticket_newly_closed = run.outlives_ticket && !previous.is_some_and(|previous| previous.outlives_ticket);
    let is_newly_cancelled =
        run.state() == RunState::Cancelled && previous.is_some_and(|previous| previous.result.is_none());
    if (is_idle(run) && !previous.is_some_and(is_idle)) || is_ticket_newly_closed || is_newly_cancelled {
        for &id in &run.pull_requests {
            request_sync(txn, id);
        }
    }
}

/// Applies a change of state of a follow-up, or of a job that has pushed to Beckon's pull requests.
pub async fn on_job_changed(txn: &mut Txn<'_>, job: &Job) -> Result<()> {
    let Some(target) = &job.spec.pull_request else {
        if job.state == JobState::Succeeded && job.pull_requests.len() > 1 {
            txn.add_effect(EffectKind::LinkPullRequests(job.pull_requests.clone()), Duration::ZERO);
        }
        if job.state == JobState::Succeeded && job.spec.run_step.is_none() {
            for &id in &job.pull_requests {
                request_sync(txn, id);
            }
        }
        return Ok(());
    };
    let Some(mut pull_request) = txn.get::<PullRequest>(keys::pull_request_key(target.id)).await? else {
        return Ok(());
    };
    let notice = pull_request.on_follow_up_changed(job);
    txn.put(&pull_request);
    if !job.state.is_terminal() {
        return Ok(());
    }
    let owner = OwnerRecord::read(txn, pull_request.owner).await?;
    report_notices(txn, &pull_request, &owner, notice).await?;
    if job.state == JobState::Succeeded && target.needs_replies() {
        txn.add_effect(EffectKind::ReplyToReviews { job: job.id, offset: 0 }, Duration::ZERO);
    }
    for mut sibling in owner.read_pull_requests(txn).await? {
        sibling.cost = sibling.cost.max(job.get_cumulative_cost());
        txn.put(&sibling);
        if sibling.is_open() {
            request_sync(txn, sibling.id);
        }
    }
    Ok(())
}

/// Reports on the owner's ticket, or on the pull request if there is no ticket to comment on.
pub async fn report_notices(
    txn: &mut Txn<'_>,
    pull_request: &PullRequest,
    owner: &OwnerRecord,
    notices: impl IntoIterator<Item = String>,
) -> Result<()> {
    let config = txn.load_config().await?;
    let (subject, sequence) = match owner {
        OwnerRecord::Run(run) => (Subject::Run(run.id), run.revision),
        OwnerRecord::Job(job) => (Subject::Job(job.id), u32::MAX),
        OwnerRecord::Missing => return Ok(()),
    };
    let JobSpec { ticket, origin, .. } = owner.to_follow_up_spec(&config);
    let ticket = ticket.filter(|ticket| {
        !ticket.to_brief().is_branch()
            && config.find_writer_connection(&ticket.site, ticket.connection.as_ref()).is_some()
    });
    let origin = JobOrigin { comment: origin.comment.filter(|_| ticket.is_some()), ..origin };
    let context = ReportContext {
        subject,
        sequence,
        ticket: Some(ticket.as_ref().unwrap_or(&pull_request.host_ticket)),
        origin: &origin,
        workspace: pull_request.workspace.as_ref(),
    };
    let drafts = notices.into_iter().map(|notice| draft_pull_request_notice(pull_request, &notice, &config));
    enqueue_reports(txn, &config, &context, drafts);
    Ok(())
}
