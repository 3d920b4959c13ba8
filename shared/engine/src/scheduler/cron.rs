//! Firing a rule's schedule, and logging the scheduled times that were missed.
//!
//! A scheduled time fires in the commit that moves the timer past it, so it fires once however many messages arrive.

use std::sync::{Arc, OnceLock};

use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::outcome::{LogEntry, Outcome, Reason};
use beckon_domain::id::format_time_prefix;
use beckon_domain::job::JobDraft;
use beckon_domain::matching::{MatchDecision, StartAction, evaluate_scheduled_time, format_daily_cap_message};
use beckon_domain::providers::EventKind;
use beckon_domain::rule::schedule::{DueRun, MissedRange, RuleSchedule};

use super::timers::set_timer;
use crate::Result;
use crate::execution::active_work;
use crate::execution::active_work::{ScheduleOverlap, Skip};
use crate::execution::job_transitions::start_jobs;
use crate::matching::daily_cap;
use crate::spend::budgets::find_exhausted_budget;
use crate::stats::DailyStatsService;
use crate::stats::rule_stats::update_rule_stats;
use crate::storage::records::{RuleLogRecord, Timer};
use crate::storage::{Db, Txn, keys};

pub enum ScheduleDecision {
    Start(Box<JobDraft>),
    Skip(Skip),
}

pub struct CronScheduler {
    pub(crate) db: Db,
    pub(crate) daily_stats: Arc<DailyStatsService>,
}

impl CronScheduler {
    /// Does nothing unless the timer of rule `name` is due.
    pub async fn fire_schedule(&self, name: &str) -> Result<()> {
        // The UTC day of the daily cap permit, once one is acquired. It is kept across write conflicts.
        let permit_day = OnceLock::new();
        let log_entries = self.db.transact(async |txn| process_timer(txn, name, &permit_day).await).await?;
        if let Some(log_entries) = &log_entries {
            self.daily_stats.update_daily_stats(|stats| stats.add_entries(log_entries)).await;
        }
        let has_started = log_entries.iter().flatten().any(|entry| entry.detail.reason.is_started());
        match permit_day.get() {
            Some(&day) if !has_started => daily_cap::release_daily_permits(&self.db, day, 1).await,
            _ => Ok(()),
        }
    }
}

/// Applies every check except the daily cap. The account's pause does not apply to schedules. A skipped time is not
/// held, because the next one supersedes it.
pub async fn evaluate_schedule(
    txn: &mut Txn<'_>,
    config: &Config,
    rule: &Saved<Rule>,
    scheduled_time: Time,
) -> Result<ScheduleDecision> {
    let draft = match evaluate_scheduled_time(config, rule, scheduled_time) {
        MatchDecision::Start(StartAction::Jobs(draft)) => draft,
        MatchDecision::Skip(reason, message) => return Ok(ScheduleDecision::Skip(Skip { reason, message })),
        other => unreachable!("a schedule can only start jobs, but its decision is {other:?}"),
    };
    let budget_skip = find_exhausted_budget(txn, config, rule.spec.workspace.as_ref())
        .await?
        .map(|message| Skip { reason: Reason::Budget, message });
    let overlap_skip = active_work::check_schedule_overlap(txn, rule).await?;
    let concurrency_skip = active_work::check_concurrency_limits(txn, config, rule).await?;
    Ok(budget_skip.or(overlap_skip).or(concurrency_skip).map_or(ScheduleDecision::Start(draft), ScheduleDecision::Skip))
}

/// Advances the timer and returns the log entries that it staged. `None` if the timer is not due.
async fn process_timer(txn: &mut Txn<'_>, name: &str, permit_day: &OnceLock<i64>) -> Result<Option<Vec<LogEntry>>> {
    let Some(timer) = txn.get::<Timer>(keys::timer_key(name)).await?.filter(|timer| timer.next <= txn.now) else {
        return Ok(None);
    };
    let config = txn.load_config().await?;
    let Some(rule) = config.rules.get(name) else {
        set_timer(txn, name, None);
        return Ok(Some(Vec::new()));
    };
    let due = RuleSchedule::from_rule(&rule.spec).compute_due_times(timer.next, txn.now);
    set_timer(txn, name, due.next);

    let mut log_entries = Vec::new();
    if let Some(MissedRange { first: first_time, count }) = due.earlier_missed {
        log_entries.push(build_missed_entry(rule, first_time, &format!("{count} slots from {first_time} on")));
    }
    for &time in &due.missed {
        log_entries.push(build_missed_entry(rule, time, &format!("The slot of {time}")));
    }
    // A process whose clock is behind can set the timer back to a time that has already fired.
    if let Some(DueRun { scheduled_time: time, is_catch_up }) = due.run
        && !has_fired(txn, rule, time).await?
    {
        let mut outcome = start_scheduled_work(txn, &config, rule, time, permit_day).await?;
        if is_catch_up && outcome.reason.is_started() {
            outcome.message += &format!(" It makes up for the slot of {time}, which was missed.");
        }
        log_entries.push(LogEntry { catch_up: is_catch_up, ..build_log_entry(rule, time, outcome) });
    }
    for entry in &log_entries {
        update_rule_stats(txn, rule, |stats| stats.record_log_entry(entry)).await?;
        txn.append(&RuleLogRecord { log: keys::rule_log_partition(rule), entry: entry.clone() });
    }
    Ok(Some(log_entries))
}

async fn start_scheduled_work(
    txn: &mut Txn<'_>,
    config: &Config,
    rule: &Saved<Rule>,
    scheduled_time: Time,
    permit_day: &OnceLock<i64>,
) -> Result<Outcome> {
    let draft = match evaluate_schedule(txn, config, rule, scheduled_time).await? {
        ScheduleDecision::Start(draft) => draft,
        ScheduleDecision::Skip(Skip { reason, message }) => return Ok(Outcome::skipped(&rule.name, reason, message)),
    };
    if permit_day.get().is_none() {
        let day = txn.now.epoch_day();
        if daily_cap::acquire_daily_permits(txn.db(), day, 1, config.settings.daily_cap).await? == 0 {
            let message = format_daily_cap_message(config.settings.daily_cap);
            return Ok(Outcome::skipped(&rule.name, Reason::DailyCap, message));
        }
        permit_day.get_or_init(|| day);
    }
    let outcome = start_jobs(txn, &rule.name, Reason::Matched, *draft).await?;
    active_work::record_start(txn, config, rule, &outcome.started, ScheduleOverlap::Prevent).await?;
    Ok(outcome)
}

/// Whether `scheduled_time` has been evaluated. A time that was logged as missed while the clock was ahead has not.
async fn has_fired(txn: &mut Txn<'_>, rule: &Saved<Rule>, scheduled_time: Time) -> Result<bool> {
    let record = txn.get::<RuleLogRecord>(keys::rule_log_key(rule, &format_log_entry_id(scheduled_time))).await?;
    Ok(record.is_some_and(|record| record.entry.detail.reason != Reason::Missed))
}

fn build_missed_entry(rule: &Saved<Rule>, scheduled_time: Time, description: &str) -> LogEntry {
    let message = format!("{description} passed while Beckon was not running.");
    build_log_entry(rule, scheduled_time, Outcome::skipped(&rule.name, Reason::Missed, message))
}

fn build_log_entry(rule: &Saved<Rule>, scheduled_time: Time, outcome: Outcome) -> LogEntry {
    LogEntry::new(
        &format_log_entry_id(scheduled_time),
        scheduled_time,
        rule,
        outcome,
        Some(EventKind::ScheduledTime),
        None,
    )
}

/// The id has the format of a delivery id, so that it sorts among those. It is the same in every process.
fn format_log_entry_id(scheduled_time: Time) -> String {
    format!("{}{:020}", format_time_prefix(scheduled_time), 0)
}
