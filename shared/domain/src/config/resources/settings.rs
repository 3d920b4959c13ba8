//! Account-wide settings.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::reporting::is_email_address;
use super::{Overflow, Playbook, ReportTarget, Reporting, ResourceKind, validate_name};
use crate::config::Config;
use crate::providers::{Connection, normalize_base_url};
use crate::ticket::Ticket;
use crate::util::text;
use crate::util::time::HOUR;
use crate::util::validation::{ValidationError, parse, require, require_max_bytes, require_value};

/// The `routing` value for an issue type that starts no work.
pub const SKIP_ROUTE: &str = "skip";

/// Account-wide settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The name that users type after `@` to mention Beckon.
    pub handle: String,
    /// Stops incoming events from starting work. The task pool and manual starts continue.
    pub paused: bool,
    /// The maximum number of starts by events and schedules per UTC day; null for no limit.
    pub daily_cap: Option<u32>,
    /// How many jobs may run at once; null for no limit.
    pub max_concurrent: Option<u32>,
    /// Whether an event or a scheduled time waits or is skipped while `max_concurrent` is reached.
    pub overflow: Overflow,
    /// How long a running job may go without a heartbeat before it is lost.
    pub lease_seconds: u32,
    /// How many hours work waits for an answer or a review.
    pub wait_hours: u32,
    /// How many times validation may send a run back for rework.
    pub max_rework: u32,
    /// Maps an issue type to a playbook, or to `skip`.
    pub routing: BTreeMap<String, String>,
    pub effort_tiers: BTreeMap<String, EffortTier>,
    pub reporting: Reporting,
    /// The sender of e-mailed reports.
    pub email_from: Option<String>,
    /// The base URL at which providers and users reach this deployment.
    pub public_url: Option<String>,
    /// The LLM connection that decides requests. Without one, only the fast path and the menu work.
    pub provider: Option<String>,
    /// Token prices, by model name.
    pub prices: BTreeMap<String, Price>,
    /// US dollars per UTC month.
    pub budget: Option<f64>,
}

/// The model and reasoning effort for a job. They are passed to the runner.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EffortTier {
    pub model: Option<String>,
    /// The reasoning effort, as the agent's CLI names it.
    pub effort: Option<String>,
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

impl Price {
    /// In US dollars.
    pub fn compute_cost(self, input_tokens: f64, output_tokens: f64) -> f64 {
        (input_tokens * self.input + output_tokens * self.output) / 1e6
    }
}

impl Default for Settings {
    fn default() -> Self {
        let routing = [("Bug", "bug-fix"), ("Story", "feature-implementation"), ("Epic", SKIP_ROUTE)];
        let tier = |name: &str| (name.to_owned(), EffortTier { model: None, effort: Some(name.to_owned()) });
        Self {
            handle: "beckon".to_owned(),
            paused: false,
            daily_cap: Some(200),
            max_concurrent: None,
            overflow: Overflow::Wait,
            lease_seconds: 180,
            wait_hours: 24,
            max_rework: 2,
            routing: routing.map(|(issue_type, playbook)| (issue_type.to_owned(), playbook.to_owned())).into(),
            effort_tiers: ["low", "medium", "high"].map(tier).into(),
            reporting: Reporting::default(),
            email_from: None,
            public_url: None,
            provider: None,
            prices: BTreeMap::new(),
            budget: None,
        }
    }
}

impl Settings {
    /// These settings with the fields of `patch` replaced.
    pub fn apply_patch(&self, patch: Value) -> Result<Self, ValidationError> {
        let (Value::Object(patch), Ok(Value::Object(mut merged))) = (patch, serde_json::to_value(self)) else {
            return Err(ValidationError::new("", "the body must be a JSON object"));
        };
        merged.extend(patch);
        require_max_bytes(32 * 1024, "", Some(&Value::from(merged.clone()).to_string()))?;
        let mut settings: Self = parse(merged.into())?;
        settings.handle = settings.handle.trim().trim_start_matches('@').to_owned();
        settings.validate_scalars()?;
        settings.public_url = settings.public_url.map(|url| normalize_base_url("public_url", &url)).transpose()?;
        settings.validate_maps()?;
        Ok(settings)
    }

    fn validate_scalars(&self) -> Result<(), ValidationError> {
        let is_word = self.handle.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_');
        let ends_alphanumeric = self.handle.ends_with(char::is_alphanumeric);
        require(is_word && ends_alphanumeric && self.handle.len() <= 64, "handle", "use one word, such as `beckon`")?;
        require_value((3..=3600).contains(&self.lease_seconds), "lease_seconds", self.lease_seconds, "use 3 to 3600")?;
        require_value((1..=720).contains(&self.wait_hours), "wait_hours", self.wait_hours, "use 1 to 720")?;
        super::validate_concurrency(self.max_concurrent, self.overflow)?;
        require_value(self.max_rework <= 5, "max_rework", self.max_rework, "use 0 to 5")?;
        require(self.email_from.as_deref().is_none_or(is_email_address), "email_from", "give one plain address")
    }

    fn validate_maps(&self) -> Result<(), ValidationError> {
        self.effort_tiers.keys().try_for_each(|name| validate_name(&format!("effort_tiers.{name}"), name))?;
        for issue_type in self.routing.keys() {
            let is_unique = self.routing.keys().filter(|other| text::eq_ignore_case(other, issue_type)).count() == 1;
            require(is_unique, format!("routing.{issue_type}"), "is listed twice; letter case makes no difference")?;
        }
        for (model, price) in &self.prices {
            require(
                [price.input, price.output].iter().all(|rate| (0.0..=1e6).contains(rate)),
                format!("prices.{model}"),
                "use 0 or more, up to 1000000",
            )?;
        }
        Ok(())
    }

    /// Validates the references between these settings and the resources of `config`.
    pub fn validate(&self, config: &Config) -> Result<(), ValidationError> {
        for (issue_type, playbook) in self.routing.iter().filter(|(_, playbook)| *playbook != SKIP_ROUTE) {
            config.find::<Playbook>(&format!("routing.{issue_type}"), playbook)?;
        }
        for rule in config.rules.values() {
            if let Some(tier) = rule.spec.action.get_effort_tier().filter(|tier| !self.effort_tiers.contains_key(*tier))
            {
                return Err(ValidationError::new("effort_tiers", format!("`{tier}` is used by rule `{}`", rule.name)));
            }
        }
        let rules = config.rules.values().map(|rule| &rule.spec.reporting);
        let reportings = rules.chain(config.workspaces.values().map(|workspace| &workspace.spec.reporting));
        let sends_email =
            reportings.flat_map(Reporting::list_targets).any(|target| matches!(target, ReportTarget::Email(_)));
        require(!sends_email || self.email_from.is_some(), "email_from", "is needed while anything reports by e-mail")?;
        if let Some(name) = &self.provider {
            require(
                config.find::<Connection>("provider", name)?.spec.kind.is_model(),
                "provider",
                format!("`{name}` is not a model connection"),
            )?;
        }
        let budgets = config.workspaces.values().filter_map(|workspace| workspace.spec.budget).chain(self.budget);
        for budget in budgets {
            self.validate_budget(budget, config)?;
        }
        self.reporting.validate(config)
    }

    /// A budget requires a price for the LLM connection's model; without one its calls would not be counted.
    pub fn validate_budget(&self, budget: f64, config: &Config) -> Result<(), ValidationError> {
        require(budget >= 0.0, "budget", "cannot be negative")?;
        match self.provider.as_ref().and_then(|name| config.connections.get(name)?.spec.model.as_ref()) {
            Some(model) => {
                require(self.prices.contains_key(model), "budget", format!("needs `{model}` in the settings' `prices`"))
            }
            None => Ok(()),
        }
    }

    pub fn list_references(&self) -> impl Iterator<Item = (ResourceKind, &str)> {
        self.routing
            .values()
            .map(|playbook| (ResourceKind::Playbooks, playbook.as_str()))
            .chain(self.reporting.list_references())
            .chain(self.provider.as_deref().map(|name| (ResourceKind::Connections, name)))
    }

    /// The playbook for the ticket's issue type, or [`SKIP_ROUTE`]. On sources without issue types, the first label
    /// that has a route is used.
    pub fn find_route(&self, ticket: &Ticket) -> Option<&String> {
        let find_route = |is_match: &dyn Fn(&str) -> bool| {
            self.routing.iter().find(|(key, _)| is_match(key.trim())).map(|(_, route)| route)
        };
        match &ticket.issue_type {
            Some(issue_type) => find_route(&|key| issue_type.matches_name(key)),
            None if ticket.source.capabilities().always_has_issue_type => None,
            None => ticket.labels.iter().find_map(|label| find_route(&|key| text::eq_ignore_case(label, key))),
        }
    }

    pub fn get_lease_duration(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.into())
    }

    pub fn get_wait_timeout(&self) -> Duration {
        HOUR * self.wait_hours
    }
}
