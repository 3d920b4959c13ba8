//! The `rules` resource: triggers, an action and their limits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::trigger_references::{list_trigger_references, validate_trigger};
use super::{
    Action, ActionKind, AgentSelector, Budget, MAX_TITLE_BYTES, Overflow, Reporting, Resource, ResourceKind, Saved,
    Workflow, Workspace, impl_resource_map,
};
use crate::config::Config;
use crate::prompt_template::render_prompt;
use crate::providers::{Connection, EventKind, Source, TrustLevel};
use crate::ticket::Ticket;
use crate::trigger::{BOT_ASSIGNEE, Mention, Trigger, TriggerBody, TriggerConfig};
use crate::util::config_values::{AnyOf, Scalar};
use crate::util::validation::{ValidationError, require, require_max_bytes};

const MAX_TRIGGERS: usize = 12;

/// Starts an action when an event matches one of its triggers.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub title: Option<String>,
    #[serde(default = "is_enabled_by_default")]
    pub enabled: bool,
    /// Shadow mode: the rule logs what it would do, and starts nothing.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub shadow: bool,
    /// Overrides the workspace that the ticket's project is linked to.
    pub workspace: Option<String>,
    /// Any one of them fires the rule.
    #[schema(value_type = Vec<TriggerBody>)]
    pub triggers: Vec<Trigger>,
    pub action: Action,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub reporting: Reporting,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub guardrails: super::Guardrails,
    /// The rule pauses itself after this many consecutive failures: 5 unless set, and 0 for never.
    pub pause_after_failures: Option<u32>,
    /// How many of its jobs may run at once. No limit unless set.
    pub max_concurrent: Option<u32>,
    /// `wait` unless set.
    pub overflow: Option<Overflow>,
}

fn is_enabled_by_default() -> bool {
    true
}

/// Whether the work that `trigger` starts has no ticket.
fn is_ticketless(trigger: &Trigger) -> bool {
    matches!(trigger.config(), TriggerConfig::Schedule(_) | TriggerConfig::Payload(_))
}

impl Rule {
    /// The name prefix of a chat connection's implicit rule. A saved rule's name cannot contain a colon.
    pub const CHAT_RULE_PREFIX: &str = "chat:";

    /// The implicit `decide` rule of a chat connection. `None` for other connections.
    pub fn from_chat_connection(saved: &Saved<Connection>) -> Option<Saved<Self>> {
        let Saved { version, created_at, updated_at, active_since, ref name, spec: ref connection, .. } = *saved;
        let source = connection.kind.source().filter(|_| connection.kind.is_chat())?;
        let trigger = TriggerBody {
            source,
            connection: Some(name.clone()),
            mention: Some(Mention::Bot),
            min_author: Some(TrustLevel::Anyone),
            ..TriggerBody::default()
        };
        let spec = Self {
            enabled: true,
            workspace: connection.workspace.clone(),
            triggers: vec![trigger.into()],
            action: Action { kind: ActionKind::Decide, confirm: connection.confirm, ..Action::default() },
            ..Self::default()
        };
        Some(Saved {
            name: format!("{}{name}", Self::CHAT_RULE_PREFIX),
            version,
            created_at,
            updated_at,
            active_since,
            owner: None,
            spec,
        })
    }

    pub fn list_schedule_triggers(&self) -> impl Iterator<Item = &Trigger> {
        self.triggers.iter().filter(|trigger| self.enabled && trigger.source == Source::Cron)
    }

    pub fn get_failure_threshold(&self) -> u32 {
        self.pause_after_failures.unwrap_or(5)
    }

    /// `max_concurrent`, if the rule has `overflow: skip`.
    pub fn get_skip_limit(&self) -> Option<u32> {
        self.max_concurrent.filter(|_| self.overflow == Some(Overflow::Skip))
    }

    /// Validates that every trigger supplies the inputs that `workflow`, the action's workflow, requires.
    pub fn validate_inputs(&self, workflow: &Workflow) -> Result<(), ValidationError> {
        for (index, trigger) in self.triggers.iter().enumerate() {
            let trigger_path = format!("triggers[{index}]");
            let input_paths = match trigger.config() {
                TriggerConfig::Payload(config) => &config.input_paths,
                _ => &BTreeMap::new(),
            };
            let mut given = self.action.inputs.clone();
            // A placeholder stands in for the value that the payload will have.
            given.extend(input_paths.keys().map(|name| (name.clone(), Scalar("1".to_owned()))));
            if trigger.source == Source::Manual {
                // The caller of a manual start supplies the remaining inputs.
                given.extend(workflow.inputs.iter().map(|input| (input.name.clone(), Scalar::default())));
            }
            let ticket = (!is_ticketless(trigger)).then(Ticket::default);
            let inputs = workflow.resolve_inputs(&given, ticket.as_ref()).map_err(|error| {
                let is_trigger_input = input_paths.keys().any(|name| error.field == format!("inputs.{name}"));
                error.with_parent(if is_trigger_input { &trigger_path } else { "action" })
            })?;
            if ticket.is_none() {
                render_prompt(&workflow.prompt, &inputs).map_err(|problem| {
                    ValidationError::new(&trigger_path, format!("the workflow's prompt {problem}"))
                })?;
            }
        }
        Ok(())
    }

    fn validate_action(&self, config: &Config) -> Result<(), ValidationError> {
        self.validate_action_for_triggers()?;
        self.action.validate(config).map_err(|error| error.with_parent("action"))?;
        if let Some(workflow) = self.action.workflow.as_ref().and_then(|name| config.workflows.get(name)) {
            self.validate_inputs(&workflow.spec)?;
        }
        let reports_on_ticket = self.reporting.list_targets().any(|target| target.is_on_ticket());
        require(
            !reports_on_ticket || !self.triggers.iter().all(is_ticketless),
            "reporting",
            "its work has no ticket; use channel, dm, email, webhook or nowhere",
        )
    }

    /// Validates that every trigger can start this kind of action.
    fn validate_action_for_triggers(&self) -> Result<(), ValidationError> {
        let kind = self.action.kind;
        let list_sources = || self.triggers.iter().map(|trigger| trigger.source);
        if kind == ActionKind::Decide
            && let Some(index) = self.triggers.iter().position(|trigger| !trigger.matches_only_requests())
        {
            let problem = "a decide rule takes `comment_added` with `mention: true`, or `issue_updated` with \
                           `label_added`, and nothing else";
            return Err(ValidationError::new(format!("triggers[{index}]"), problem));
        }
        if kind != ActionKind::Workflow
            && let Some(source) = list_sources().find(|source| !source.has_tickets() && *source != Source::Manual)
        {
            return Err(ValidationError::new("action.kind", format!("a `{source}` trigger can only start a workflow")));
        }
        if kind == ActionKind::Playbook
            && self.action.playbook.is_none()
            && let Some(source) = list_sources().find(|source| source.has_tickets() && !source.has_statuses())
        {
            let problem = format!("is required, since {source} has no types to route by");
            return Err(ValidationError::new("action.playbook", problem));
        }
        let mut ticket_configs = self.triggers.iter().filter_map(|trigger| trigger.config().as_ticket_config());
        require(
            kind != ActionKind::Decide || ticket_configs.all(|config| config.debounce.is_none()),
            "debounce",
            "is not supported with `action.kind: decide`, since requests are never delayed",
        )?;
        require(
            self.action.get_agent_selector() != AgentSelector::Same
                || list_sources().all(|source| matches!(source, Source::Beckon | Source::Runner)),
            "action.agent",
            "`same` only applies when every trigger's source is `beckon` or `runner`",
        )
    }

    /// The name of the assignment rule that is created for a connection with a dedicated account.
    pub fn format_assignment_rule_name(connection: &str) -> String {
        let suffix = if connection == "jira" { String::new() } else { format!("-{connection}") };
        format!("assigned-to-beckon{suffix}").chars().take(64).collect()
    }

    /// A rule that creates a task, routed by issue type, for each ticket assigned to the connection's account.
    pub fn new_assignment_rule(connection: &str, source: Source) -> Self {
        let trigger = TriggerBody {
            source,
            connection: Some(connection.to_owned()),
            events: Some(vec![EventKind::IssueCreated, EventKind::IssueAssigned]),
            assignee: Some(AnyOf(vec![Scalar(BOT_ASSIGNEE.to_owned())])),
            ..TriggerBody::default()
        };
        Self {
            title: Some("Assigned to Beckon".to_owned()),
            enabled: true,
            triggers: vec![trigger.into()],
            action: Action { kind: ActionKind::Playbook, ..Action::default() },
            ..Self::default()
        }
    }
}

impl Resource for Rule {
    impl_resource_map!(Rules, rules);

    fn validate(&self, _: &str, config: &Config) -> Result<(), ValidationError> {
        require_max_bytes(MAX_TITLE_BYTES, "title", self.title.as_deref())?;
        if let Some(name) = &self.workspace {
            config.find::<Workspace>("workspace", name)?;
        }
        let count = self.triggers.len();
        let problem = format!("a rule has 1 to {MAX_TRIGGERS} triggers, not {count}");
        require((1..=MAX_TRIGGERS).contains(&count), "triggers", problem)?;
        for (index, trigger) in self.triggers.iter().enumerate() {
            validate_trigger(trigger, config).map_err(|error| error.with_parent(&format!("triggers[{index}]")))?;
        }
        self.validate_action(config)?;
        self.guardrails.validate().map_err(|error| error.with_parent("guardrails"))?;
        self.budget.validate().map_err(|error| error.with_parent("budget"))?;
        super::validate_concurrency(self.max_concurrent, self.overflow.unwrap_or(Overflow::Wait))?;
        let problem = "`skip` is not supported with `action.kind: decide`, since requests always wait for capacity";
        require(self.get_skip_limit().is_none() || self.action.kind != ActionKind::Decide, "overflow", problem)?;
        self.reporting.validate(config)
    }

    fn list_references(&self) -> Vec<(ResourceKind, &str)> {
        let workspace = self.workspace.as_deref().map(|name| (ResourceKind::Workspaces, name));
        let triggers = self.triggers.iter().flat_map(list_trigger_references);
        triggers.chain(self.action.list_references()).chain(self.reporting.list_references()).chain(workspace).collect()
    }

    fn is_enabled(&self) -> bool {
        self.enabled
    }
}
