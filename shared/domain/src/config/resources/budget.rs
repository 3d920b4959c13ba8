//! A rule's spending limits.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::util::validation::{ValidationError, require, require_optional_value};

/// What a rule does when its daily, weekly or monthly budget is exhausted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BudgetAction {
    Pause,
    Warn,
}

/// A rule's spending limits, in US dollars. Periods are in UTC, and weeks start on Monday.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub daily: Option<f64>,
    pub weekly: Option<f64>,
    pub monthly: Option<f64>,
    /// `pause` unless set.
    pub then: Option<BudgetAction>,
    /// For one run or job, with all its steps, retries and follow-ups.
    pub per_run: Option<f64>,
    /// For all the rule's work on one ticket.
    pub per_ticket: Option<f64>,
}

impl Budget {
    /// Takes unset limits from `previous`. An entirely empty budget clears every limit.
    pub fn merge_over(self, previous: Self) -> Self {
        let previous = if self == Self::default() { self } else { previous };
        Self {
            daily: self.daily.or(previous.daily),
            weekly: self.weekly.or(previous.weekly),
            monthly: self.monthly.or(previous.monthly),
            then: self.then.or(previous.then),
            per_run: self.per_run.or(previous.per_run),
            per_ticket: self.per_ticket.or(previous.per_ticket),
        }
    }

    pub fn validate(&self) -> Result<(), ValidationError> {
        let Self { daily, weekly, monthly, then, per_run, per_ticket } = *self;
        let limits = [
            ("daily", daily),
            ("weekly", weekly),
            ("monthly", monthly),
            ("per_run", per_run),
            ("per_ticket", per_ticket),
        ];
        limits.into_iter().try_for_each(|(field, limit)| {
            require_optional_value(limit, |limit| *limit > 0.0, field, "use more than 0")
        })?;
        require(
            then.is_none() || daily.or(weekly).or(monthly).is_some(),
            "then",
            "only applies to daily, weekly or monthly",
        )
    }

    /// Describes the per-run or per-ticket cap that has been reached, if any.
    pub fn describe_exceeded_cap(&self, run_cost: f64, ticket_cost: f64) -> Option<String> {
        let caps = [("run", self.per_run, run_cost), ("ticket", self.per_ticket, ticket_cost)];
        let (scope, cap, spent) =
            caps.into_iter().find_map(|(scope, cap, spent)| Some((scope, cap.filter(|cap| spent >= *cap)?, spent)))?;
        Some(format!("The {scope} has cost ${spent:.2}, and the rule's `per_{scope}` cap is ${cap:.2}."))
    }
}
