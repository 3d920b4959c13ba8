//! Committing what a sync has read: the pull request's new state, its follow-up, and the end of its run.

use beckon_domain::Time;
use beckon_domain::code_host::{PullRequestSnapshot, PullRequestState};
use beckon_domain::config::Config;
use beckon_domain::config::resources::PullRequestPolicy;
use beckon_domain::id::{PullRequestId, RunId};
use beckon_domain::job::Job;
use beckon_domain::playbook::run::Run;
use beckon_domain::playbook::task::Task;
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::pull_request::{Details, Feedback, OwnerStatus, PullRequest, SyncContext};
use beckon_domain::report::lifecycle_event::build_pull_request_data;
use beckon_domain::ticket::Named;

use super::links::write_links;
use crate::execution::job_transitions::{enqueue_jobs, update_job};
use crate::execution::pull_request_transitions::{OwnerRecord, read_pull_requests, report_notices};
use crate::execution::run_transitions::reconcile_run;
use crate::reporting::lifecycle_events::emit_event;
use crate::spend::budgets::find_reached_cap_at;
use crate::storage::{Record, Txn, keys};
use crate::tickets::state::read_ticket_state;
use crate::{Error, Result};

#[derive(Default)]
pub struct Observation {
    pub snapshot: PullRequestSnapshot,
    pub details: Option<Details>,
    /// The end of the log of each failed check that a follow-up gets.
    pub logs: Vec<String>,
    /// The sync expected a follow-up, and read `logs` for it.
    pub has_logs: bool,
    /// Set if the sync tried to mark the draft as ready. An error is the code host's reason.
    pub mark_ready_result: Option<Result<(), String>>,
    /// The run's ticket had been closed before the sync began.
    pub was_ticket_closed: bool,
    /// A change to the pull request itself caused the sync.
    pub needs_confirmation: bool,
}

/// The configuration that a sync's decision depends on.
pub struct SyncSettings<'a> {
    policy: PullRequestPolicy,
    own_account: Option<&'a Named>,
    handle: &'a str,
}

impl<'a> SyncSettings<'a> {
    pub fn new(config: &'a Config, pull_request: &PullRequest) -> Self {
        let connection = config.connections.get(&pull_request.connection).filter(|saved| saved.spec.is_dedicated());
        Self {
            policy: config.get_pull_request_policy(pull_request.workspace.as_ref()),
            own_account: connection.and_then(|saved| config.get_identity(&saved.name)),
            handle: &config.settings.handle,
        }
    }

    pub fn to_context(&self, owner: OwnerStatus, now: Time) -> SyncContext<'_> {
        SyncContext { policy: &self.policy, owner, own_account: self.own_account, handle: self.handle, now }
    }
}

/// Returns false, and stages nothing, if the record or its owner has changed since the sync read `previous`. The
/// observation may then be older than one that is already applied.
pub async fn apply_observation(txn: &mut Txn<'_>, previous: &PullRequest, observation: &Observation) -> Result<bool> {
    let current = txn.get::<PullRequest>(previous.key()).await?;
    let Some(mut pull_request) = current.filter(|current| current == previous) else { return Ok(false) };
    let config = txn.load_config().await?;
    let mut owner = OwnerRecord::read(txn, pull_request.owner).await?;
    let status = owner.read_status(txn, &pull_request).await?;
    let settings = SyncSettings::new(&config, &pull_request);
    let context = settings.to_context(status, txn.now);
    let mut decision = pull_request.observe(&observation.snapshot, observation.details.as_ref(), context);
    if decision.feedback.is_some() && !observation.has_logs {
        return Ok(false);
    }
    if observation.needs_confirmation {
        pull_request.schedule.schedule_confirmation(txn.now);
    }
    if let Some(result) = &observation.mark_ready_result {
        pull_request.was_ready = true;
        pull_request.is_draft = result.is_err();
        decision.notices.extend(result.as_ref().err().map(|error| format!("It could not be marked as ready: {error}")));
    }
    let has_new_state = pull_request.state != previous.state;
    if has_new_state
        || pull_request.base_identity != previous.base_identity
        || pull_request.schedule.needs_link_renewal(txn.now)
    {
        write_links(txn, &mut pull_request).await?;
    }
    if has_new_state || decision.feedback.is_some() {
        // Two of an owner's pull requests must not each be decided on the other's previous state.
        for sibling in owner.read_pull_requests(txn).await? {
            txn.require_unchanged(sibling.key());
        }
    }
    if let Some(feedback) = &decision.feedback {
        let problem = start_follow_up(txn, &mut pull_request, &mut owner, feedback, &observation.logs).await?;
        if let Some(problem) = problem {
            pull_request.attempts = previous.attempts;
            decision.notices.extend(pull_request.stop(problem));
        }
    }
    txn.put(&pull_request);
    report_notices(txn, &pull_request, &owner, decision.notices).await?;
    if has_new_state {
        apply_new_state(txn, &pull_request).await?;
    }
    if let Some(run_id) = pull_request.owner.get_run() {
        let is_reopened = has_new_state && previous.state == PullRequestState::Closed;
        let outlives_ticket = observation.was_ticket_closed && pull_request.is_open();
        update_run(txn, run_id, RunUpdate { is_reopened, outlives_ticket }).await?;
    }
    Ok(true)
}

/// Starts a follow-up, or adds `feedback` to the queued one. Returns why that is not possible, as a sentence.
async fn start_follow_up(
    txn: &mut Txn<'_>,
    pull_request: &mut PullRequest,
    owner: &mut OwnerRecord,
    feedback: &Feedback,
    logs: &[String],
) -> Result<Option<String>> {
    let config = txn.load_config().await?;
    let describe_error = |error| format!("A follow-up cannot start: {error}.");
    if let Some(job_id) = pull_request.follow_up_job
        && let Some(mut job) = txn.get::<Job>(keys::job_key(job_id)).await?
    {
        let result = pull_request.add_feedback(&mut job.spec, feedback, logs, &config);
        txn.put(&job);
        return Ok(result.err().map(describe_error));
    }
    if let OwnerRecord::Run(run) = owner {
        pull_request.cost = run.cost;
    }
    let draft = match pull_request.draft_follow_up(owner.to_follow_up_spec(&config), feedback, logs, &config) {
        Ok(draft) => draft,
        Err(error) => return Ok(Some(describe_error(error))),
    };
    if let Some(cap) = find_reached_cap_at(txn, &draft.spec, pull_request.cost).await? {
        return Ok(Some(format!("A follow-up cannot start. {cap}")));
    }
    let job_id = enqueue_jobs(txn, draft).await?[0];
    pull_request.follow_up_job = Some(job_id);
    if let OwnerRecord::Run(run) = owner {
        run.attach_extra_job(job_id);
        reconcile_run(txn, run).await?;
    }
    Ok(None)
}

/// Emits the lifecycle event, and cancels the follow-up of a pull request that is no longer open.
async fn apply_new_state(txn: &mut Txn<'_>, pull_request: &PullRequest) -> Result<()> {
    let topic = match pull_request.state {
        PullRequestState::Open => Topic::PullRequestOpened,
        PullRequestState::Merged => Topic::PullRequestMerged,
        PullRequestState::Closed => Topic::PullRequestClosed,
    };
    emit_event(txn, topic, || build_pull_request_data(pull_request)).await?;
    let now = txn.now;
    if let Some(job_id) = pull_request.follow_up_job.filter(|_| !pull_request.is_open())
        && let Some(mut job) = txn.get::<Job>(keys::job_key(job_id)).await?.filter(|job| !job.state.is_terminal())
    {
        update_job(txn, &mut job, |job| job.cancel(now)).await?;
    }
    Ok(())
}

struct RunUpdate {
    /// The synced pull request had been closed.
    is_reopened: bool,
    /// The synced pull request is still open after the run's ticket was closed, so its merge did not close that.
    outlives_ticket: bool,
}

async fn update_run(txn: &mut Txn<'_>, run_id: RunId, update: RunUpdate) -> Result<()> {
    let Some(previous) = txn.get::<Run>(keys::run_key(run_id)).await? else { return Ok(()) };
    let mut run = previous.clone();
    let states = Vec::from_iter(read_pull_requests(txn, &run.pull_requests).await?.iter().map(|record| record.state));
    if update.is_reopened && can_return_to_review(txn, &run).await? {
        run.on_pull_request_reopened(&states);
        // A run that ends again at once must still report that, and update its ticket and task.
        reconcile_run(txn, &mut run).await?;
    }
    run.on_pull_requests_changed(&states, txn.now);
    if update.outlives_ticket && run.is_in_review() {
        let ticket_state = read_ticket_state(txn, &run.assignment.ticket.identity()).await?;
        run.outlives_ticket = false;
        if ticket_state.status.is_some_and(|status| status.closed) {
            run.cancel_for_closed_ticket(txn.now);
        }
    }
    if run != previous || update.is_reopened {
        reconcile_run(txn, &mut run).await?;
    }
    Ok(())
}

/// Whether its ticket is open, and no other run or task has taken that over.
async fn can_return_to_review(txn: &mut Txn<'_>, run: &Run) -> Result<bool> {
    let state = read_ticket_state(txn, &run.assignment.ticket.identity()).await?;
    let task = match state.task {
        Some(id) => txn.get::<Task>(keys::task_key(id)).await?,
        None => None,
    };
    let is_task_unchanged =
        task.is_none_or(|task| task.state.is_terminal() && (task.run == Some(run.id) || run.task.is_none()));
    let is_closed = state.status.is_some_and(|status| status.closed);
    Ok(state.run.is_none() && !state.resolved && !is_closed && is_task_unchanged)
}

/// Schedules the next sync with backoff. Returns when to retry a pull request that has no periodic sync.
pub async fn record_sync_failure(txn: &mut Txn<'_>, id: PullRequestId, error: &Error) -> Result<Option<Time>> {
    let Some(mut pull_request) = txn.get::<PullRequest>(keys::pull_request_key(id)).await? else { return Ok(None) };
    let needs_report = pull_request.schedule.record_failure(&error.to_string(), error.get_retry_after(), txn.now);
    txn.put(&pull_request);
    if needs_report && pull_request.is_open() {
        let owner = OwnerRecord::read(txn, pull_request.owner).await?;
        report_notices(txn, &pull_request, &owner, [format!("Beckon has been unable to read it for hours: {error}")])
            .await?;
    }
    Ok((!pull_request.is_open() && error.is_retryable()).then_some(pull_request.schedule.due_at))
}
