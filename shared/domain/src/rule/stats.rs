//! A rule's statistics: execution counts and cost, and the failure and budget limits that pause the rule.

use std::fmt;

use jiff::ToSpan;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;
use crate::config::pause::PauseCause;
use crate::config::resources::{Budget, BudgetAction};
use crate::delivery::outcome::{LogEntry, LogOutcome};
use crate::job::JobState;
use crate::playbook::run::{Run, RunOutcome, RunState};
use crate::playbook::task::TaskState;
use crate::spend::add_costs;
use crate::util::string_enum::impl_string_enum;
use crate::util::tuple_conversions::impl_tuple_conversions;

/// The status of one execution of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ExecutionStatus {
    /// Queued, waiting or running.
    Started,
    Completed,
    Failed,
    Cancelled,
    Skipped,
}

impl_string_enum!(ExecutionStatus);

impl ExecutionStatus {
    pub fn from_job_state(state: JobState) -> Self {
        match state {
            JobState::Succeeded => Self::Completed,
            JobState::Failed | JobState::Lost => Self::Failed,
            JobState::Cancelled => Self::Cancelled,
            JobState::Queued | JobState::Running | JobState::NeedsInput | JobState::NeedsReview => Self::Started,
        }
    }

    pub fn from_run(run: &Run) -> Self {
        match run.result.as_ref().map(|result| (result.state, result.outcome)) {
            None => Self::Started,
            Some((RunState::Cancelled, _) | (_, Some(RunOutcome::Rejected))) => Self::Cancelled,
            Some((RunState::Failed, _) | (_, Some(RunOutcome::Rework))) => Self::Failed,
            Some(_) => Self::Completed,
        }
    }

    pub fn from_task_state(state: TaskState) -> Self {
        match state {
            TaskState::Done => Self::Completed,
            TaskState::Failed => Self::Failed,
            TaskState::Cancelled => Self::Cancelled,
            _ => Self::Started,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastExecution {
    pub at: Time,
    pub state: ExecutionStatus,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Counts {
    pub started: u64,
    pub completed: u64,
    pub failed: u64,
    pub skipped: u64,
}

/// In US dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Cost {
    pub today: f64,
    pub this_week: f64,
    pub this_month: f64,
    pub total: f64,
}

impl Cost {
    /// Takes `self` as of `recorded_at`, and resets the amount of each period that does not also contain `now`.
    fn retain_current_periods(self, recorded_at: Time, now: Time) -> Self {
        let retain = |period: BudgetPeriod, amount| if period.contains_both(recorded_at, now) { amount } else { 0.0 };
        Self {
            today: retain(BudgetPeriod::Daily, self.today),
            this_week: retain(BudgetPeriod::Weekly, self.this_week),
            this_month: retain(BudgetPeriod::Monthly, self.this_month),
            total: self.total,
        }
    }
}

/// A notification to a rule's admins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    pub at: Time,
    /// Set if the rule is paused because of it.
    pub pauses: Option<PauseCause>,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleStats {
    pub counts: Counts,
    pub last: Option<LastExecution>,
    #[serde(rename = "failures_in_a_row")]
    pub consecutive_failures: u32,
    pub last_alert: Option<Alert>,
    /// As of `charged_at`.
    cost: Cost,
    charged_at: Time,
    #[serde(rename = "warned")]
    last_budget_warning: Option<BudgetWarning>,
}

/// A calendar period in UTC. A week starts on Monday.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum BudgetPeriod {
    Daily,
    Weekly,
    Monthly,
}

impl BudgetPeriod {
    fn contains_both(self, time: Time, other_time: Time) -> bool {
        let get_first_day = |time: Time| {
            let date = time.to_date();
            match self {
                Self::Daily => date,
                Self::Weekly => date - date.weekday().to_monday_zero_offset().days(),
                Self::Monthly => date.first_of_month(),
            }
        };
        get_first_day(time) == get_first_day(other_time)
    }
}

/// Displayed as the predicate of a sentence about the rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExceededBudget {
    pub period: BudgetPeriod,
    pub spent: f64,
    pub limit: f64,
}

impl fmt::Display for ExceededBudget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "has spent ${:.2} of its {} budget of ${:.2}", self.spent, self.period, self.limit)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Time, Budget, String)", into = "(Time, Budget, String)")]
struct BudgetWarning {
    sent_at: Time,
    budget: Budget,
    /// The name of a [`BudgetPeriod`].
    period: String,
}

impl_tuple_conversions!(BudgetWarning { sent_at: Time, budget: Budget, period: String });

impl RuleStats {
    pub fn record_log_entry(&mut self, entry: &LogEntry) {
        let state =
            if entry.outcome == LogOutcome::Match { ExecutionStatus::Started } else { ExecutionStatus::Skipped };
        self.counts.started += u64::from(entry.detail.reason.is_new_work());
        self.counts.skipped += u64::from(state == ExecutionStatus::Skipped);
        self.record_last_execution(LastExecution { at: entry.at, state, message: entry.detail.message.clone() });
    }

    /// Returns the alert that pauses the rule after `failure_threshold` consecutive failures, unless that is 0.
    pub fn record_completion(&mut self, execution: LastExecution, failure_threshold: u32) -> Option<Alert> {
        let LastExecution { at, state, .. } = execution;
        self.record_last_execution(execution);
        match state {
            ExecutionStatus::Completed => {
                self.counts.completed += 1;
                self.consecutive_failures = 0;
                None
            }
            ExecutionStatus::Failed => {
                self.counts.failed += 1;
                self.consecutive_failures += 1;
                (1..=self.consecutive_failures).contains(&failure_threshold).then(|| {
                    let message =
                        format!("The rule paused itself after {} failures in a row.", self.consecutive_failures);
                    Alert { at, pauses: Some(PauseCause::Failures), message }
                })
            }
            ExecutionStatus::Started | ExecutionStatus::Cancelled | ExecutionStatus::Skipped => None,
        }
    }

    fn record_last_execution(&mut self, execution: LastExecution) {
        if self.last.as_ref().is_none_or(|last| last.at <= execution.at) {
            self.last = Some(execution);
        }
    }

    pub fn get_cost(&self, now: Time) -> Cost {
        self.cost.retain_current_periods(self.charged_at.min(now), now)
    }

    /// A charge that is recorded late counts only for those of its periods that have not ended. Charges that were
    /// recorded while the clock was ahead count for the current periods.
    pub fn record_cost(&mut self, amount: f64, charged_at: Time, now: Time) {
        let latest_time = self.charged_at.min(now).max(charged_at);
        let previous = self.get_cost(latest_time);
        let added = Cost { today: amount, this_week: amount, this_month: amount, total: amount }
            .retain_current_periods(charged_at, latest_time);
        self.cost = Cost {
            today: add_costs(previous.today, added.today),
            this_week: add_costs(previous.this_week, added.this_week),
            this_month: add_costs(previous.this_month, added.this_month),
            total: add_costs(previous.total, added.total),
        };
        self.charged_at = latest_time;
    }

    /// The longest period whose budget is exhausted.
    pub fn find_exceeded_budget(&self, budget: &Budget, now: Time) -> Option<ExceededBudget> {
        let cost = self.get_cost(now);
        let check_period = |period, limit: Option<f64>, spent| {
            limit.filter(|limit| spent >= *limit).map(|limit| ExceededBudget { period, spent, limit })
        };
        check_period(BudgetPeriod::Monthly, budget.monthly, cost.this_month)
            .or(check_period(BudgetPeriod::Weekly, budget.weekly, cost.this_week))
            .or(check_period(BudgetPeriod::Daily, budget.daily, cost.today))
    }

    /// The alert for an exhausted budget. A warning is returned once per period, unless the budget is changed.
    pub fn check_budget(&mut self, budget: &Budget, now: Time) -> Option<Alert> {
        let exceeded = self.find_exceeded_budget(budget, now)?;
        if budget.then != Some(BudgetAction::Warn) {
            let message = format!("The rule paused itself: it {exceeded}.");
            return Some(Alert { at: now, pauses: Some(PauseCause::Budget), message });
        }
        let period = exceeded.period.to_string();
        let is_already_sent = self.last_budget_warning.as_ref().is_some_and(|warning| {
            warning.period == period && warning.budget == *budget && exceeded.period.contains_both(warning.sent_at, now)
        });
        if is_already_sent {
            return None;
        }
        self.last_budget_warning = Some(BudgetWarning { sent_at: now, budget: *budget, period });
        Some(Alert { at: now, pauses: None, message: format!("The rule {exceeded}, and goes on.") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_period_starts_at_zero_and_a_late_charge_counts_for_its_own_periods() {
        let mut stats = RuleStats::default();
        let noon_on = |day: &str| format!("2027-{day}T12:00:00Z").parse::<Time>().unwrap();
        // A Tuesday and a Wednesday in March, then the Thursday in April.
        for (cost, day) in [(1.0, "03-30"), (2.0, "03-31"), (4.0, "04-01"), (8.0, "03-31")] {
            stats.record_cost(cost, noon_on(day), noon_on("04-01"));
        }
        assert_eq!(
            stats.get_cost(noon_on("04-01")),
            Cost { today: 4.0, this_week: 15.0, this_month: 4.0, total: 15.0 }
        );
        assert_eq!(stats.get_cost(noon_on("04-04")).this_week, 15.0);
        assert_eq!(stats.get_cost(noon_on("04-05")), Cost { today: 0.0, this_week: 0.0, this_month: 4.0, total: 15.0 });
    }

    #[test]
    fn charges_still_count_for_today_after_the_clock_has_stepped_back() {
        let [wrong_time, now] = ["2028-01-04T09:00:00Z", "2027-01-04T09:00:00Z"].map(|time| time.parse().unwrap());
        let mut stats = RuleStats::default();
        stats.record_cost(1.0, wrong_time, wrong_time);
        stats.record_cost(2.0, now, now);
        assert_eq!(stats.get_cost(now).today, 3.0);
    }
}
