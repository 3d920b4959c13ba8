//! Writing a run, with the consequences for its job, permit, reports, ticket and task.

use std::time::Duration;

use beckon_domain::config::resources::Playbook;
use beckon_domain::id::JobId;
use beckon_domain::job::{Job, JobResult};
use beckon_domain::playbook::assignment::Assignment;
use beckon_domain::playbook::run::{Run, RunPhase, RunResult, TicketClosure, WaitReason};
use beckon_domain::playbook::task::{QueuePosition, Task};
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::report::lifecycle_event::build_run_data;
use beckon_domain::report::{ReportContext, Subject, draft_run_reports};
use beckon_domain::rule::stats::ExecutionStatus;
use beckon_domain::states::{JobState, RunState};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::job_transitions::{enqueue_jobs, write_job};
use super::pull_request_transitions;
use super::run_permits::{WaiterRank, release_permit, try_acquire_permit, update_queue_position};
use super::task_transitions::reconcile_task;
use crate::outbox::EffectKind;
use crate::reporting::lifecycle_events::emit_event;
use crate::reporting::reports::enqueue_reports;
use crate::spend::budgets::find_reached_cap_at;
use crate::stats::rule_stats::enqueue_execution_result;
use crate::storage::records::{PermitWaiter, RunPermit};
use crate::storage::{IdSeries, Record, Txn, keys};
use crate::tickets::state::{read_ticket_state, write_ticket_state};
use crate::{Error, Result};

/// How many of the latest attempts contribute their pull requests to the final report.
const MAX_REPORTED_ATTEMPTS: usize = 60;

/// Returns a run that is stored once the caller passes it to [`reconcile_run`].
pub async fn create_run(txn: &mut Txn<'_>, playbook: &str, assignment: Assignment) -> Result<Run> {
    let config = txn.load_config().await?;
    let playbook = config.find::<Playbook>("playbook", playbook)?;
    let run = Run::new(txn.allocate_id(IdSeries::Run).await?, playbook, assignment, &config, txn.now);
    txn.cache_read(run.key(), None);
    Ok(run)
}

/// Writes `run`, and stages the consequences of its differences from the stored version.
pub fn reconcile_run<'a>(txn: &'a mut Txn<'_>, run: &'a mut Run) -> BoxFuture<'a, Result<()>> {
    reconcile_run_with_rank(txn, run, WaiterRank::Other)
}

pub fn reconcile_run_with_rank<'a>(
    txn: &'a mut Txn<'_>,
    run: &'a mut Run,
    rank: WaiterRank,
) -> BoxFuture<'a, Result<()>> {
    // Boxed for recursion: the end of a run can start the ticket's task, and therefore another run.
    async move {
        let previous: Option<Run> = txn.get(run.key()).await?;
        let previous = previous.as_ref();
        if run.has_finished_steps() {
            Box::pin(conclude_steps(txn, run)).await?;
        }
        apply_earlier_ticket_closing(txn, run).await?;
        if run.is_waiting_for_permit() {
            run.has_permit = try_acquire_permit(txn, run.assignment.workspace.as_ref(), rank).await?;
        }
        if !run.is_waiting_for_permit() && run.result.is_none() && !run.paused {
            run.started_at.get_or_insert(txn.now);
        }
        let is_job_running = reconcile_current_job(txn, previous, run).await?;
        run.has_permit &= run.is_runnable() || is_job_running;
        let has_changed = previous != Some(run);
        run.revision += u32::from(has_changed);
        txn.put(run);
        // The job may be written even if the run is unchanged, and that write must not be based on a stale run.
        txn.require_unchanged(run.key());
        if has_changed {
            reconcile_permit(txn, previous, run).await?;
            emit_notifications(txn, previous, run).await?;
            reconcile_ticket(txn, previous, run).await?;
            pull_request_transitions::on_run_changed(txn, previous, run);
        }
        Ok(())
    }
    .boxed()
}

/// Resolves a run whose steps have passed, or adds the job that publishes its commits.
async fn conclude_steps(txn: &mut Txn<'_>, run: &mut Run) -> Result<()> {
    let mut step_jobs = Vec::new();
    for job_id in Vec::from_iter(run.list_latest_attempts().filter_map(|attempt| attempt.job)) {
        step_jobs.extend(txn.get::<Job>(keys::job_key(job_id)).await?);
    }
    let now = txn.now;
    let Some((committer, draft)) = run.conclude_steps(&step_jobs, now) else { return Ok(()) };
    let config = txn.load_config().await?;
    let mut job = draft.into_jobs(txn.allocate_id(IdSeries::Job).await?, now).remove(0);
    let adopt_commits = |job: &mut Job| {
        job.adopt_commits(committer, &step_jobs, now, now + config.settings.get_wait_timeout());
        Ok(())
    };
    write_job(txn, &mut job, adopt_commits).await?;
    run.attach_extra_job(job.id);
    run.on_job_changed(&job, &config.settings, now);
    Ok(())
}

/// Ends a run that would otherwise start to wait on a ticket that is already closed.
async fn apply_earlier_ticket_closing(txn: &mut Txn<'_>, run: &mut Run) -> Result<()> {
    let waits_for_person = run.outlives_ticket && matches!(run.wait, Some(WaitReason::Person { .. }));
    if waits_for_person || run.awaits_ticket_closing() {
        let Assignment { ticket, seen_at, .. } = &run.assignment;
        if read_ticket_state(txn, &ticket.identity()).await?.is_closed(ticket.closed, *seen_at) {
            run.on_ticket_closed(TicketClosure::Completed, txn.now);
        } else {
            run.outlives_ticket = false;
        }
    }
    Ok(())
}

/// Enqueues, suspends, resumes, retries or cancels the run's current job. Returns whether that job is running.
async fn reconcile_current_job(txn: &mut Txn<'_>, previous: Option<&Run>, run: &mut Run) -> Result<bool> {
    let now = txn.now;
    let may_work = (run.is_runnable() && run.has_permit) || run.state() == RunState::InReview;
    let abandoned_job_id = previous.and_then(|previous| previous.job).filter(|_| run.result.is_some());
    if let Some(id) = run.job.or(abandoned_job_id)
        && let Some(mut job) = txn.get::<Job>(keys::job_key(id)).await?
        && (!job.state.is_terminal() || (job.push_error.is_some() && run.job.is_some()))
    {
        let config = txn.load_config().await?;
        let change = |job: &mut Job| {
            if job.push_error.is_some() {
                job.retry_push(&config)?;
            }
            job.set_suspended(!may_work);
            if abandoned_job_id.is_some() { job.cancel(now) } else { Ok(()) }
        };
        write_job(txn, &mut job, change).await?;
        return Ok(job.state == JobState::Running);
    }
    if may_work && run.job.is_none() && run.phase == RunPhase::Steps {
        let config = txn.load_config().await?;
        match run.draft_step_job(&config) {
            Ok(draft) if let Some(cap) = find_reached_cap_at(txn, &draft.spec, run.cost).await? => {
                run.halt(cap, &config.settings, now);
            }
            Ok(draft) => run.job = enqueue_jobs(txn, draft).await?.pop(),
            Err(error) => {
                run.halt(format!("Step {} cannot start: {error}.", run.step_index + 1), &config.settings, now)
            }
        }
    }
    Ok(false)
}

async fn reconcile_permit(txn: &mut Txn<'_>, previous: Option<&Run>, run: &Run) -> Result<()> {
    let Some(workspace) = run.assignment.workspace.clone() else { return Ok(()) };
    let get_position = |run: &Run| {
        // The `0/` prefix sorts runs before tasks.
        let rank = format!("0/{}", keys::format_id(run.id));
        run.is_waiting_for_permit().then(|| QueuePosition { workspace: workspace.clone(), rank })
    };
    update_queue_position(txn, PermitWaiter::Run(run.id), previous.and_then(get_position), get_position(run));
    // A task acquires the permit for its new run before it is known whether that run needs one.
    let had_permit = previous.is_some_and(|previous| previous.has_permit);
    let may_have_unused_permit = previous.is_none() && !run.is_waiting_for_permit();
    let permit = RunPermit { workspace, run: run.id };
    if run.has_permit && !had_permit {
        txn.put(&permit);
    } else if !run.has_permit && (had_permit || may_have_unused_permit) {
        release_permit(txn, &permit).await?;
    }
    Ok(())
}

async fn emit_notifications(txn: &mut Txn<'_>, previous: Option<&Run>, run: &Run) -> Result<()> {
    let Assignment { ticket, origin, workspace, .. } = &run.assignment;
    let is_concluded = |run: &Run| run.result.is_some() || run.phase == RunPhase::InReview;
    let has_new_results = is_concluded(run) && !previous.is_some_and(is_concluded);
    let step_results = if has_new_results { read_step_results(txn, run).await? } else { Vec::new() };
    if let Some(result) = &run.result
        && previous.is_none_or(|previous| previous.result.is_none())
    {
        let message = format!("Run {}: {}. {}", run.id, run.state(), result.reason);
        enqueue_execution_result(txn, origin, run.created_at, ExecutionStatus::from_run(run), &message).await?;
        emit_event(txn, Topic::RunFinished, || build_run_data(run)).await?;
    }
    let config = txn.load_config().await?;
    let context = ReportContext {
        subject: Subject::Run(run.id),
        sequence: run.revision,
        ticket: Some(ticket),
        origin,
        workspace: workspace.as_ref(),
    };
    enqueue_reports(txn, &config, &context, draft_run_reports(previous, run, &step_results, &config));
    Ok(())
}

/// The title and latest result of each step, for the report that the run has ended or is in review.
async fn read_step_results<'a>(txn: &mut Txn<'_>, run: &'a Run) -> Result<Vec<(&'a str, JobResult)>> {
    let mut results = Vec::new();
    // Rerunning a step supersedes the results of the steps after it.
    let attempts: Vec<_> = run.list_latest_attempts().filter(|attempt| attempt.step <= run.step_index).collect();
    for attempt in attempts {
        let result = read_job_result(txn, attempt.job).await?;
        results.extend(result.map(|result| (run.steps[attempt.step].title.as_str(), result)));
    }
    // A pull request stays open after the attempt that opened it, and a later attempt rarely lists it again.
    for attempt in run.attempts.iter().rev().take(MAX_REPORTED_ATTEMPTS) {
        if let Some(result) = read_job_result(txn, attempt.job).await?
            && let Some((_, last_result)) = results.last_mut()
        {
            last_result.pull_requests.extend(result.pull_requests);
        }
    }
    Ok(results)
}

async fn read_job_result(txn: &mut Txn<'_>, job_id: Option<JobId>) -> Result<Option<JobResult>> {
    let Some(job_id) = job_id else { return Ok(None) };
    Ok(txn.get::<Job>(keys::job_key(job_id)).await?.and_then(|job| job.result))
}

/// Locks or releases the run's ticket, and updates the ticket's task.
async fn reconcile_ticket(txn: &mut Txn<'_>, previous: Option<&Run>, run: &Run) -> Result<()> {
    if previous.is_some_and(|previous| previous.state() == run.state()) {
        return Ok(());
    }
    let identity = run.assignment.ticket.identity();
    let is_active = run.result.is_none();
    let mut state = read_ticket_state(txn, &identity).await?;
    if previous.is_none_or(|previous| previous.result.is_none() != is_active) {
        if let Some(other_id) = state.run.filter(|other_id| *other_id != run.id) {
            return Err(Error::Conflict(format!("run {other_id} is working on {}", run.assignment.ticket.key)));
        }
        state.run = is_active.then_some(run.id);
        state.reopened |= is_active && previous.is_some() && state.resolved;
        state.resolved = run.result.as_ref().is_some_and(RunResult::resolves_ticket);
        if state.resolved {
            state.reopened = false;
            txn.add_effect(EffectKind::UnblockDependents { ticket: identity, after: None }, Duration::ZERO);
        }
        write_ticket_state(txn, state.clone());
    }
    if let Some(id) = state.task
        && let Some(mut task) = txn.get::<Task>(keys::task_key(id)).await?
    {
        task.on_run_changed(run, txn.now);
        reconcile_task(txn, &mut task).await?;
    }
    Ok(())
}
