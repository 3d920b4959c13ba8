//! Explains why one rule did, would or would not fire for one event: `beckon why` and `beckon simulate`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::config::Config;
use crate::config::resources::{Rule, Saved};
use crate::delivery::outcome::{Reason, StartedWork};
use crate::delivery::{Delivery, DeliveryState, Lookup};
use crate::event::Event;
use crate::job::JobSpec;
use crate::matching::{
    MatchContext, MatchDecision, RuleDecision, StartAction, build_connection_context, evaluate_rules,
};
use crate::providers::TriggerField;
use crate::trigger::{FilterResult, Mismatch, Trigger};
use crate::util::text::to_single_line;
use crate::util::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MatchStatus {
    Fires,
    /// The filters match, and the rule was skipped for another reason.
    #[serde(rename = "skips")]
    #[strum(serialize = "skips")]
    Skipped,
    /// The result depends on a lookup at the provider.
    #[serde(rename = "unsure")]
    #[strum(serialize = "unsure")]
    NeedsLookup,
    /// A filter rejects the event.
    #[serde(rename = "misses")]
    #[strum(serialize = "misses")]
    FilterMismatch,
    /// The rule was disabled, or did not exist yet.
    #[serde(rename = "off")]
    #[strum(serialize = "off")]
    Inactive,
}

impl MatchStatus {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The first filter of one trigger that rejected an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FilterMismatch {
    /// The trigger's index, from 0.
    pub trigger: usize,
    #[schema(value_type = String)]
    pub filter: TriggerField,
    pub expected: Value,
    pub actual: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleExplanation {
    pub rule: String,
    pub revision: u64,
    pub finding: MatchStatus,
    pub reason: Option<Reason>,
    pub message: String,
    pub misses: Vec<FilterMismatch>,
    /// For a past event: the work that it started.
    pub started: Option<StartedWork>,
    /// Details: which trigger matched, where the work runs, and what it waits for.
    pub notes: Vec<String>,
    /// In a simulation: the workflow's prompt, rendered with its inputs.
    pub instructions: Option<String>,
}

impl RuleExplanation {
    pub fn new(rule: &Saved<Rule>, status: MatchStatus, message: impl Into<String>) -> Self {
        Self {
            rule: rule.name.clone(),
            revision: rule.version,
            finding: status,
            reason: None,
            message: message.into(),
            misses: Vec::new(),
            started: None,
            notes: Vec::new(),
            instructions: None,
        }
    }

    /// Names the filter of each trigger that rejects `event`. `None` if some trigger has no such filter.
    pub fn from_mismatches(config: &Config, rule: &Saved<Rule>, delivery: &Delivery, event: &Event) -> Option<Self> {
        let connection = build_connection_context(config, delivery);
        let mut mismatches = Vec::new();
        for (index, trigger) in rule.spec.triggers.iter().enumerate() {
            let Mismatch { field, expected, actual } = trigger.find_mismatch(event, connection)?;
            mismatches.push(FilterMismatch { trigger: index, filter: field, expected, actual });
        }
        // Triggers on other sources are only listed if the rule has none on this one.
        if mismatches.iter().any(|mismatch| mismatch.filter != TriggerField::Source) {
            mismatches.retain(|mismatch| mismatch.filter != TriggerField::Source);
        }
        let describe = |FilterMismatch { filter, expected, actual, .. }: &FilterMismatch| {
            format!("`{filter}` expects {}, and the event has {}.", format_value(expected), format_value(actual))
        };
        let message = mismatches.iter().map(describe).collect::<Vec<_>>().join(" ");
        Some(Self { misses: mismatches, ..Self::new(rule, MatchStatus::FilterMismatch, message) })
    }

    /// Explains the outcome that `delivery` records for `rule`, which is the revision in force at that time.
    pub fn from_recorded_outcome(config: &Config, rule: &Saved<Rule>, delivery: &Delivery, event: &Event) -> Self {
        let Some(outcome) = delivery.outcomes.iter().find(|outcome| outcome.rule == rule.name) else {
            return Self::from_absent_outcome(config, rule, delivery, event);
        };
        if !outcome.reason.is_started() {
            return Self { reason: Some(outcome.reason), ..Self::new(rule, MatchStatus::Skipped, &outcome.message) };
        }
        let connection = build_connection_context(config, delivery);
        let matched_trigger =
            rule.spec.triggers.iter().find(|trigger| trigger.evaluate(event, connection) != FilterResult::Mismatch);
        Self {
            reason: Some(outcome.reason),
            started: Some(outcome.started.clone()),
            notes: matched_trigger.map(describe_matched_trigger).into_iter().collect(),
            ..Self::new(rule, MatchStatus::Fires, &outcome.message)
        }
    }

    fn from_absent_outcome(config: &Config, rule: &Saved<Rule>, delivery: &Delivery, event: &Event) -> Self {
        if rule.created_at > delivery.received_at {
            Self::new(rule, MatchStatus::Inactive, "It did not exist yet.")
        } else if !rule.spec.enabled {
            Self::new(rule, MatchStatus::Inactive, "It was disabled.")
        } else if let Some(explanation) = Self::from_mismatches(config, rule, delivery, event) {
            explanation
        } else if delivery.state == DeliveryState::Pending {
            Self::new(rule, MatchStatus::NeedsLookup, "It waits for a lookup at the provider.")
        } else {
            let message = "Its filters match, but the event happened before the rule was created or last enabled.";
            Self::new(rule, MatchStatus::Inactive, message)
        }
    }

    /// Explains a simulated decision.
    pub fn from_decision(RuleDecision { rule, decision }: &RuleDecision) -> Self {
        let explain_firing =
            || Self::new(rule, MatchStatus::Fires, format!("It would {}.", decision.describe_effect()));
        match decision {
            MatchDecision::NeedsLookup => {
                let message = "Its other filters match, and it would first look the missing data up at the provider.";
                Self::new(rule, MatchStatus::NeedsLookup, message)
            }
            MatchDecision::Skip(reason, message) => {
                Self { reason: Some(*reason), ..Self::new(rule, MatchStatus::Skipped, message) }
            }
            MatchDecision::Start(StartAction::Jobs(draft)) => Self {
                instructions: Some(draft.spec.instructions.clone()),
                notes: list_job_notes(&draft.spec),
                ..explain_firing()
            },
            MatchDecision::Start(_) | MatchDecision::Debounce(_) => explain_firing(),
        }
    }
}

fn list_job_notes(spec: &JobSpec) -> Vec<String> {
    let inputs = spec.inputs.iter().map(|(name, value)| format!("Input {name}: {}", to_single_line(value, 200)));
    inputs.chain(spec.follow_up_workflow.iter().map(|name| format!("Workflow {name} would follow."))).collect()
}

fn describe_matched_trigger(trigger: &Trigger) -> String {
    let json = json!(trigger);
    let fields = json.as_object().into_iter().flatten();
    let fields: Vec<_> = fields.map(|(name, value)| format!("{name}: {}", format_value(value))).collect();
    format!("It matches {}. A filter that is not set matches everything.", fields.join("; "))
}

fn format_value(value: &Value) -> String {
    match value {
        Value::Null => "none".to_owned(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => to_single_line(&items.iter().map(format_value).collect::<Vec<_>>().join(", "), 400),
        Value::String(text) => to_single_line(text, 300),
        other => to_single_line(&other.to_string(), 300),
    }
}

/// Evaluates the rules without calling the provider. A rule stays at [`MatchDecision::NeedsLookup`] only if it cannot
/// be decided without the lookup.
pub fn evaluate_rules_offline(
    config: &Config,
    delivery: &Delivery,
    event: &Event,
    context: MatchContext<'_>,
) -> Vec<RuleDecision> {
    let first_pass = evaluate_rules(config, delivery, event, context);
    let needed_lookup = |name: &str| {
        first_pass.iter().any(|decided| decided.rule.name == name && decided.decision == MatchDecision::NeedsLookup)
    };
    if first_pass.iter().all(|decided| decided.decision != MatchDecision::NeedsLookup) {
        return first_pass;
    }
    // After a failed lookup, a rule for which the data is optional proceeds without it.
    let lookup = Some(Lookup { error: Some(String::new()), retry_at: None });
    let mut decisions = evaluate_rules(config, &Delivery { lookup, ..delivery.clone() }, event, context);
    for decided in &mut decisions {
        if matches!(decided.decision, MatchDecision::Skip(Reason::LookupFailed, _)) && needed_lookup(&decided.rule.name)
        {
            decided.decision = MatchDecision::NeedsLookup;
        }
    }
    decisions
}

/// Makes every rule of `config` apply to events of any age. `tested_rule` is also enabled and taken out of shadow mode.
pub fn activate_rules_for_simulation(config: &mut Config, tested_rule: Option<&str>) {
    for saved in config.rules.values_mut().map(Arc::make_mut) {
        saved.created_at = Time::default();
        saved.active_since = Time::default();
        if tested_rule == Some(&saved.name) {
            saved.spec.enabled = true;
            saved.spec.shadow = false;
        }
    }
}
