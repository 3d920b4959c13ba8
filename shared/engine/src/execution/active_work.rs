//! Tracking a rule's unfinished work, for `max_concurrent` with `overflow: skip` and for overlapping schedules.

use std::time::Duration;

use beckon_domain::config::Config;
use beckon_domain::config::resources::{Overflow, Rule, Saved};
use beckon_domain::delivery::outcome::{Reason, StartedWork};
use beckon_domain::job::Job;
use beckon_domain::playbook::run::Run;
use beckon_domain::playbook::task::Task;
use beckon_domain::rule::stats::ExecutionStatus;
use beckon_domain::spend::add_costs;
use beckon_domain::states::{RunState, TaskState};
use beckon_domain::util::text;
use beckon_domain::util::time::HOUR;

use crate::Result;
use crate::ports::Key;
use crate::storage::records::{ActiveStart, ActiveWork};
use crate::storage::{Partition, Record, Txn, keys};

/// The highest possible `max_concurrent`. Manual starts can exceed any limit, so only the latest are tracked.
const MAX_TRACKED_STARTS: usize = 500;
/// How long a start counts as active while its records do not exist, because their write was deferred.
const DEFERRED_WRITE_TIMEOUT: Duration = HOUR;

/// Why a start is skipped.
pub struct Skip {
    pub reason: Reason,
    pub message: String,
}

/// Whether a start makes the rule skip its scheduled times until the work has finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScheduleOverlap {
    Prevent,
    Allow,
}

/// The combined state of the jobs, the task and the run of one start.
#[derive(Default)]
pub struct WorkProgress {
    /// `None` if none of the records exists.
    pub status: Option<ExecutionStatus>,
    pub result: Option<String>,
    pub cost: f64,
    /// It waits for an approval or a merge, so it does not count against a limit.
    is_idle: bool,
}

/// A `max_concurrent` above which events are skipped.
struct SkipLimit {
    /// The partition of its [`ActiveWork`].
    partition: String,
    /// `rule` or `account`, for messages.
    scope_name: &'static str,
    max_concurrent: u32,
}

/// Reads in one batch the records that [`read_work_progress`] starts from.
pub async fn prefetch_work<'a>(txn: &mut Txn<'_>, starts: impl Iterator<Item = &'a StartedWork>) -> Result<()> {
    txn.prefetch(starts.flat_map(keys::list_work_keys).collect()).await
}

pub async fn read_work_progress(txn: &mut Txn<'_>, started: &StartedWork) -> Result<WorkProgress> {
    let mut progress = WorkProgress::default();
    let mut run_id = started.run;
    if let Some(task_id) = started.task
        && let Some(task) = txn.get::<Task>(keys::task_key(task_id)).await?
    {
        progress.status = Some(ExecutionStatus::from_task_state(task.state));
        progress.is_idle = task.state == TaskState::NeedsApproval;
        progress.result = task.note;
        run_id = run_id.or(task.run);
    }
    if let Some(run_id) = run_id
        && let Some(run) = txn.get::<Run>(keys::run_key(run_id)).await?
    {
        progress.status = Some(ExecutionStatus::from_run(&run));
        progress.cost = run.cost;
        progress.is_idle |= run.state() == RunState::InReview;
        progress.result = run.result.map(|result| result.reason);
    }
    for &job_id in &started.jobs {
        let mut job = txn.get::<Job>(keys::job_key(job_id)).await?;
        if let Some(follow_up_id) = job.as_ref().and_then(|job| job.follow_up_job_id) {
            job = txn.get(keys::job_key(follow_up_id)).await?;
        }
        let Some(job) = job else { continue };
        // Among sibling jobs, an unfinished one takes precedence, and then a failed one.
        let statuses = progress.status.into_iter().chain([ExecutionStatus::from_job_state(job.state)]);
        progress.status = statuses
            .max_by_key(|&status| (status == ExecutionStatus::Started, status == ExecutionStatus::Failed, status));
        progress.cost = add_costs(progress.cost, job.get_cumulative_cost());
        progress.result = progress.result.or(job.result.map(|result| text::to_single_line(&result.summary, 500)));
    }
    Ok(progress)
}

/// The keys that every start by `rule` writes, so that two concurrent starts conflict.
pub fn list_contended_keys(config: &Config, rule: &Saved<Rule>) -> Vec<Key> {
    list_skip_limits(config, rule).into_iter().map(|limit| ActiveWork::new(limit.partition).key()).collect()
}

/// `Some` if the rule's or the account's `max_concurrent` is reached and has `overflow: skip`.
pub async fn check_concurrency_limits(txn: &mut Txn<'_>, config: &Config, rule: &Saved<Rule>) -> Result<Option<Skip>> {
    for SkipLimit { partition, scope_name, max_concurrent } in list_skip_limits(config, rule) {
        if read_active_work(txn, partition).await?.starts.len() >= max_concurrent as usize {
            let message = format!("The {scope_name}'s `max_concurrent` of {max_concurrent} was reached.");
            return Ok(Some(Skip { reason: Reason::Concurrency, message }));
        }
    }
    Ok(None)
}

/// `Some` if the rule's previous scheduled start has not finished.
pub async fn check_schedule_overlap(txn: &mut Txn<'_>, rule: &Saved<Rule>) -> Result<Option<Skip>> {
    let Some(previous) = read_active_work(txn, keys::rule_partition(rule)).await?.starts.pop() else { return Ok(None) };
    let message = match previous.work.jobs.first() {
        Some(job_id) => format!("The previous run, job {job_id}, had not finished."),
        None => "The previous run had not finished.".to_owned(),
    };
    Ok(Some(Skip { reason: Reason::Overlap, message }))
}

/// Adds `started` to each [`ActiveWork`] record that applies to `rule`.
pub async fn record_start(
    txn: &mut Txn<'_>,
    config: &Config,
    rule: &Saved<Rule>,
    started: &StartedWork,
    overlap: ScheduleOverlap,
) -> Result<()> {
    let mut partitions: Vec<_> = list_skip_limits(config, rule).into_iter().map(|limit| limit.partition).collect();
    if overlap == ScheduleOverlap::Prevent
        && rule.spec.get_skip_limit().is_none()
        && rule.spec.list_schedule_triggers().next().is_some()
    {
        partitions.push(keys::rule_partition(rule));
    }
    for partition in partitions {
        let mut active = read_active_work(txn, partition).await?;
        active.starts.push(ActiveStart { started_at: txn.now, work: started.clone() });
        active.starts.drain(..active.starts.len().saturating_sub(MAX_TRACKED_STARTS));
        txn.put(&active);
    }
    Ok(())
}

fn list_skip_limits(config: &Config, rule: &Saved<Rule>) -> Vec<SkipLimit> {
    let mut limits = Vec::new();
    if let Some(max_concurrent) = rule.spec.get_skip_limit() {
        limits.push(SkipLimit { partition: keys::rule_partition(rule), scope_name: "rule", max_concurrent });
    }
    if let Some(max_concurrent) = config.settings.max_concurrent
        && config.settings.overflow == Overflow::Skip
    {
        // No rule's name can contain parentheses.
        limits.push(SkipLimit { partition: Partition::RuleData.join("(all)"), scope_name: "account", max_concurrent });
    }
    limits
}

/// Reads the record of `partition` and removes the starts that have finished or that wait for an approval or a merge.
async fn read_active_work(txn: &mut Txn<'_>, partition: String) -> Result<ActiveWork> {
    let mut active = ActiveWork::new(partition);
    let stored = txn.get::<ActiveWork>(active.key()).await?.map(|stored| stored.starts).unwrap_or_default();
    prefetch_work(txn, stored.iter().map(|start| &start.work)).await?;
    for start in stored {
        let progress = read_work_progress(txn, &start.work).await?;
        let is_active = match progress.status {
            Some(status) => status == ExecutionStatus::Started && !progress.is_idle,
            None => txn.now < start.started_at + DEFERRED_WRITE_TIMEOUT,
        };
        if is_active {
            active.starts.push(start);
        }
    }
    Ok(active)
}
