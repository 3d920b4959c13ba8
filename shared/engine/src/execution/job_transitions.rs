//! Enqueueing and changing jobs, with the consequences for their runs, semaphores and reports.

use std::time::Duration;

use beckon_domain::delivery::outcome::{Outcome, Reason};
use beckon_domain::id::JobId;
use beckon_domain::job::concurrency::ConcurrencyScope;
use beckon_domain::job::{InvalidJobTransition, Job, JobDraft, JobSpec};
use beckon_domain::playbook::run::Run;
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::report::lifecycle_event::build_job_data;
use beckon_domain::report::{ReportContext, Subject, draft_job_report};
use beckon_domain::rule::stats::{Alert, ExecutionStatus};
use beckon_domain::states::JobState;

use super::cancellation::is_cancelled_at_lease;
use super::run_transitions::reconcile_run;
use super::{concurrency, outputs, pull_request_transitions};
use crate::outbox::EffectKind;
use crate::reporting::lifecycle_events::{emit_event, enqueue_job_completion};
use crate::reporting::reports::enqueue_reports;
use crate::stats::rule_stats::enqueue_execution_result;
use crate::storage::{IdSeries, Record, Txn, keys};
use crate::telemetry::JobStateChange;
use crate::{Error, Result};

/// Enqueues the jobs of `draft`, and returns the outcome for the rule's log.
pub async fn start_jobs(txn: &mut Txn<'_>, rule: &str, reason: Reason, draft: JobDraft) -> Result<Outcome> {
    let workflow = draft.spec.workflow.clone();
    Ok(Outcome::queued(rule, reason, &workflow, enqueue_jobs(txn, draft).await?))
}

pub async fn enqueue_jobs(txn: &mut Txn<'_>, draft: JobDraft) -> Result<Vec<JobId>> {
    let first_id = txn.allocate_ids(IdSeries::Job, draft.job_count()).await?;
    let jobs = draft.into_jobs(JobId(first_id), txn.now);
    txn.wake_runners();
    for job in &jobs {
        // A run may change its job later in the same transaction, and the job must exist whenever the run does.
        if job.spec.run_step.is_some() { txn.put(job) } else { txn.append(job) }
    }
    Ok(jobs.iter().map(|job| job.id).collect())
}

/// Applies `change` to a job that `txn` has read, and stages every consequence, including those for its run.
pub async fn update_job(
    txn: &mut Txn<'_>,
    job: &mut Job,
    change: impl FnOnce(&mut Job) -> Result<(), InvalidJobTransition>,
) -> Result<()> {
    let previous_state = job.state;
    write_job(txn, job, change).await?;
    if job.state != previous_state
        && let Some(step) = &job.spec.run_step
        && let Some(mut run) = txn.get::<Run>(keys::run_key(step.run)).await?
    {
        advance_run(txn, &mut run, job).await?;
    }
    Ok(())
}

/// Queues a job whose push has failed for publishing again. The job of a run is queued by that run.
pub async fn retry_push(txn: &mut Txn<'_>, mut job: Job) -> Result<()> {
    let config = txn.load_config().await?;
    job.push_error.as_ref().ok_or(InvalidJobTransition::NoFailedPush(job.state))?;
    let Some(step) = &job.spec.run_step else { return write_job(txn, &mut job, |job| job.retry_push(&config)).await };
    let mut run: Run = txn.get(keys::run_key(step.run)).await?.ok_or_else(|| Error::not_found("run", step.run))?;
    run.retry_push(job.id)?;
    reconcile_run(txn, &mut run).await
}

/// Applies the new state of `job` to `run`. Reloads `job` afterwards, because the run may have suspended it.
pub async fn advance_run(txn: &mut Txn<'_>, run: &mut Run, job: &mut Job) -> Result<()> {
    run.on_job_changed(job, &txn.load_config().await?.settings, txn.now);
    reconcile_run(txn, run).await?;
    if let Some(updated) = txn.get(job.key()).await? {
        *job = updated;
    }
    Ok(())
}

/// Like [`update_job`], but does not update the job's run. For callers that update the run themselves.
pub async fn write_job(
    txn: &mut Txn<'_>,
    job: &mut Job,
    change: impl FnOnce(&mut Job) -> Result<(), InvalidJobTransition>,
) -> Result<()> {
    let previous_state = job.state;
    let previous = SchedulingState::from_job(job);
    change(job)?;
    if previous.is_ready && job.lease_until.is_some() && is_cancelled_at_lease(txn, job).await? {
        job.agent = None;
        job.cancel(txn.now)?;
    }
    let has_transitioned = job.state != previous_state;
    if has_transitioned {
        txn.trace_context.delivery.clone_from(&job.spec.origin.delivery);
        txn.log_after_commit(JobStateChange::from_job(job));
        if job.spec.follow_up_workflow.is_some() {
            enqueue_follow_up(txn, job).await?;
        }
        if job.state == JobState::Succeeded && job.is_approved() {
            outputs::publish_outputs(txn, job).await?;
        }
    }
    txn.put(job);
    if job.is_ready() {
        txn.wake_runners();
    }
    if has_transitioned {
        emit_notifications(txn, previous_state, job).await?;
        if job.spec.pull_request.is_some() || !job.pull_requests.is_empty() {
            Box::pin(pull_request_transitions::on_job_changed(txn, job)).await?;
        }
    }
    if SchedulingState::from_job(job) != previous {
        concurrency::on_job_changed(txn, previous.blocked_on.as_ref(), job).await?;
    }
    Ok(())
}

/// The properties of a job that its semaphores depend on.
#[derive(PartialEq)]
struct SchedulingState {
    blocked_on: Option<ConcurrencyScope>,
    is_leased: bool,
    is_ready: bool,
}

impl SchedulingState {
    fn from_job(job: &Job) -> Self {
        Self { blocked_on: job.blocked_on.clone(), is_leased: job.lease_until.is_some(), is_ready: job.is_ready() }
    }
}

/// Enqueues the job of `spec.follow_up_workflow`, which receives this job's result.
async fn enqueue_follow_up(txn: &mut Txn<'_>, job: &mut Job) -> Result<()> {
    match job.draft_follow_up(&*txn.load_config().await?) {
        Some(Ok(draft)) => job.follow_up_job_id = enqueue_jobs(txn, draft).await?.pop(),
        Some(Err(error)) => {
            let message = format!("The follow-up to job {} could not be started: {error}.", job.id);
            let rule = job.spec.origin.rule.as_deref().unwrap_or_default();
            let alert = Alert { at: txn.now, pauses: None, message };
            txn.add_effect(EffectKind::for_rule_alert(rule, alert), Duration::ZERO);
        }
        None => {}
    }
    Ok(())
}

/// Emits lifecycle events and, unless the job's run does that, updates the rule's statistics and enqueues a report.
async fn emit_notifications(txn: &mut Txn<'_>, previous_state: JobState, job: &Job) -> Result<()> {
    let is_terminal = job.state.is_terminal();
    match job.state {
        JobState::NeedsInput => emit_event(txn, Topic::JobNeedsInput, || build_job_data(job)).await?,
        JobState::NeedsReview => emit_event(txn, Topic::JobNeedsReview, || build_job_data(job)).await?,
        _ if is_terminal => {
            emit_event(txn, Topic::JobFinished, || build_job_data(job)).await?;
            enqueue_job_completion(txn, job).await?;
        }
        _ => {}
    }
    let JobSpec { run_step: None, ticket, origin, workspace, .. } = &job.spec else { return Ok(()) };
    if is_terminal && job.follow_up_job_id.is_none() && job.spec.pull_request.is_none() {
        let summary = job.result.as_ref().map_or("", |result| &result.summary);
        let message = format!("Job {}: {}. {summary}", job.id, job.state);
        let status = ExecutionStatus::from_job_state(job.state);
        enqueue_execution_result(txn, origin, job.created_at, status, &message).await?;
    }
    let context = ReportContext {
        subject: Subject::Job(job.id),
        sequence: if is_terminal { u32::MAX } else { job.epoch },
        ticket: ticket.as_ref(),
        origin,
        workspace: workspace.as_ref(),
    };
    let config = txn.load_config().await?;
    enqueue_reports(txn, &config, &context, draft_job_report(previous_state, job, &config));
    Ok(())
}
