//! Simulating, backtesting and drafting rules, and planning a configuration file.

use beckon_domain::Time;
use beckon_domain::authoring::apply_plan::PlanStep;
pub use beckon_domain::authoring::backtest::Backtest;
pub use beckon_domain::authoring::blueprints::{Blueprint, BlueprintParams};
use beckon_domain::authoring::explanation::RuleExplanation;
use beckon_domain::trigger::SampleEvent;
use beckon_domain::util::validation::ValidationError;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::deliveries::EventView;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SimulationRequest {
    /// The rule to simulate, as if it were enabled. Defaults to the only rule in `file`, or else to all rules in their
    /// current state.
    pub rule: Option<String>,
    /// Unsaved resources, in the format of a configuration file.
    pub file: Option<Value>,
    pub event: Option<SampleEvent>,
    /// The id of a recorded delivery to use instead of `event`.
    pub delivery: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Simulation {
    /// Null for a schedule.
    pub event: Option<EventView>,
    /// For a schedule, the scheduled time that was simulated.
    #[serde(rename = "slot")]
    pub scheduled_time: Option<Time>,
    /// The result for the requested rule, then for the other rules that match the event.
    #[serde(rename = "verdicts")]
    pub explanations: Vec<RuleExplanation>,
    /// Configuration problems that would prevent the requested rule from working.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BacktestRequest {
    /// Defaults to the only rule in `file`.
    pub rule: Option<String>,
    /// Unsaved resources, in the format of a configuration file.
    pub file: Option<Value>,
    /// How many days to cover, up to the retention of deliveries. Defaults to 14, or to the retention if that is less.
    pub days: Option<u32>,
    /// The maximum number of deliveries in a page. A page also ends after ten seconds.
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanRequest {
    /// The configuration file.
    pub file: Value,
    /// Also delete the resources that are not in `file`.
    #[serde(default)]
    pub prune: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PlanResponse {
    /// The API calls that apply the file. Empty if the file is invalid.
    pub steps: Vec<PlanStep>,
    /// The file's validation errors.
    #[serde(rename = "faults")]
    pub errors: Vec<ValidationError>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BriefRequest {
    /// What the rule should do, in natural language.
    pub brief: String,
}

/// A valid rule that has not been saved.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleDraft {
    /// A rule name that is not in use.
    pub rule: String,
    /// The configuration file that saves the rule when applied.
    pub file: Value,
    pub next_runs: Vec<Time>,
    /// Null for a rule that is only triggered manually.
    pub simulation: Option<Simulation>,
}
