//! A rule's action: the workflow, playbook or request decision that it starts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Agent, MAX_NOTE_BYTES, Playbook, ResourceKind, Workflow};
use crate::config::Config;
use crate::providers::Source;
use crate::ticket;
use crate::util::config_values::Inputs;
use crate::util::validation::{ValidationError, require, require_max_bytes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActionKind {
    #[default]
    Workflow,
    Playbook,
    /// Starts the allowed action that the text of a request asks for.
    Decide,
}

impl ActionKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunVia {
    /// Through the task pool, in dependency order.
    Tasks,
    Immediately,
}

impl RunVia {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Approval {
    Auto,
    Hold,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub kind: ActionKind,
    pub workflow: Option<String>,
    /// `any` (the default), `all`, `same`, or an agent's name.
    pub agent: Option<String>,
    /// Values for the workflow's declared inputs.
    #[serde(default, skip_serializing_if = "Inputs::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub inputs: Inputs,
    /// A follow-up workflow that receives the job's result when the job succeeds.
    pub then: Option<String>,
    /// If omitted, the settings' `routing` selects one by issue type.
    pub playbook: Option<String>,
    /// `tasks` unless set.
    pub run_via: Option<RunVia>,
    /// `auto` unless set.
    pub approval: Option<Approval>,
    /// Whether the ticket's status is updated as the run progresses. True unless set.
    pub sync_status: Option<bool>,
    /// Whether a final job checks the acceptance criteria. True unless set.
    pub validate: Option<bool>,
    /// Whether a decision waits for the requester to confirm with "go".
    pub confirm: Option<bool>,
    /// Added to every prompt.
    pub hint: Option<String>,
    /// One of the settings' effort tiers, or `auto`.
    pub effort: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentSelector<'a> {
    Any,
    All,
    /// The agent that ran the job that fired the rule.
    Same,
    Named(&'a str),
}

impl Action {
    pub fn get_agent_selector(&self) -> AgentSelector<'_> {
        match self.agent.as_deref() {
            None | Some("any") => AgentSelector::Any,
            Some("all") => AgentSelector::All,
            Some("same") => AgentSelector::Same,
            Some(name) => AgentSelector::Named(name),
        }
    }

    pub fn get_effort_tier(&self) -> Option<&String> {
        self.effort.as_ref().filter(|effort| *effort != "auto")
    }

    /// Whether an event from `source` starts nothing unless its project is linked to a workspace.
    pub fn requires_workspace(&self, source: Source) -> bool {
        source.capabilities().requires_workspace || (source.is_code_host() && self.kind == ActionKind::Workflow)
    }

    /// Validates every field except `inputs`, which depend on the trigger.
    pub fn validate(&self, config: &Config) -> Result<(), ValidationError> {
        self.validate_fields_for_kind()?;
        require_max_bytes(MAX_NOTE_BYTES, "hint", self.hint.as_deref())?;
        let tiers = &config.settings.effort_tiers;
        if let Some(tier) = self.get_effort_tier().filter(|tier| !tiers.contains_key(*tier)) {
            let known = tiers.keys().cloned().collect::<Vec<_>>().join(", ");
            let problem = format!("there is no effort tier `{tier}`; use auto, {known}, or add it to the settings");
            return Err(ValidationError::new("effort", problem));
        }
        if self.kind != ActionKind::Workflow {
            let holds_without_task = self.run_via == Some(RunVia::Immediately) && self.approval == Some(Approval::Hold);
            require(!holds_without_task, "approval", "only a task can be held; use `run_via: tasks`")?;
            if let Some(name) = &self.playbook {
                config.find::<Playbook>("playbook", name)?;
            }
            return Ok(());
        }
        let name = self.workflow.as_deref().ok_or_else(|| ValidationError::new("workflow", "is required"))?;
        let workflow = &config.find::<Workflow>("workflow", name)?.spec;
        if let Some(name) = &self.then {
            let follow_up = &config.find::<Workflow>("then", name)?.spec;
            let is_forwarded = |name: &str| {
                workflow.inputs.iter().any(|input| input.name == name) || ticket::INPUT_NAMES.contains(&name)
            };
            if let Some(missing_input) =
                follow_up.inputs.iter().find(|input| input.default.is_none() && !is_forwarded(&input.name))
            {
                return Err(ValidationError::new(
                    "then",
                    format!("needs the input `{}`, which the first workflow lacks", missing_input.name),
                ));
            }
        }
        if let AgentSelector::Named(agent) = self.get_agent_selector() {
            config.find::<Agent>("agent", agent)?;
        }
        Ok(())
    }

    fn validate_fields_for_kind(&self) -> Result<(), ValidationError> {
        let fields = [
            ("workflow", self.workflow.is_some(), ActionKind::Workflow),
            ("then", self.then.is_some(), ActionKind::Workflow),
            ("agent", self.agent.is_some(), ActionKind::Workflow),
            ("inputs", !self.inputs.is_empty(), ActionKind::Workflow),
            ("confirm", self.confirm.is_some(), ActionKind::Decide),
            ("playbook", self.playbook.is_some(), ActionKind::Playbook),
            ("run_via", self.run_via.is_some(), ActionKind::Playbook),
            ("approval", self.approval.is_some(), ActionKind::Playbook),
            ("sync_status", self.sync_status.is_some(), ActionKind::Playbook),
            ("validate", self.validate.is_some(), ActionKind::Playbook),
        ];
        // A `decide` action accepts the playbook options, and applies them to any playbook that it starts.
        let applies = |field: &str, kind| {
            kind == self.kind
                || (self.kind == ActionKind::Decide && kind == ActionKind::Playbook && field != "playbook")
        };
        match fields.into_iter().find(|(field, is_set, kind)| *is_set && !applies(field, *kind)) {
            Some((field, _, kind)) => Err(ValidationError::new(field, format!("only applies to a {kind} action"))),
            None => Ok(()),
        }
    }

    pub fn list_references(&self) -> impl Iterator<Item = (ResourceKind, &str)> {
        let references = [
            (ResourceKind::Workflows, &self.workflow),
            (ResourceKind::Workflows, &self.then),
            (ResourceKind::Agents, &self.agent),
            (ResourceKind::Playbooks, &self.playbook),
        ];
        references.into_iter().filter_map(|(kind, name)| Some((kind, name.as_deref()?)))
    }
}
