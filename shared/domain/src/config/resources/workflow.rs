//! The `workflows` resource: a prompt template, steps and declared inputs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Guardrails, MAX_NOTE_BYTES, MAX_TITLE_BYTES, Resource, SessionOptions, WorkflowStep, impl_resource_map,
    validate_name,
};
use crate::config::Config;
use crate::prompt_template;
use crate::ticket::{self, Ticket};
use crate::util::config_values::{Inputs, Scalar};
use crate::util::validation::{ValidationError, find_closest_name, require, require_max_bytes};

/// The definition of one job for one agent.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    pub title: Option<String>,
    pub description: Option<String>,
    /// Only agents with this role take its jobs.
    pub role: Option<String>,
    /// A template; `{{ inputs.NAME }}` stands for an input.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prompt: String,
    /// If empty, the agent is run on the prompt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<WorkflowStep>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub session: SessionOptions,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub guardrails: Guardrails,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<WorkflowInput>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowInput {
    pub name: String,
    pub description: Option<String>,
    /// Without a default, the input is required.
    pub default: Option<Scalar>,
}

const MAX_INPUTS_BYTES: usize = 16 * 1024;

impl Workflow {
    /// Merges a job's inputs, in increasing precedence: defaults, the ticket's inputs, `given`.
    pub fn resolve_inputs(
        &self,
        given: &Inputs,
        ticket: Option<&Ticket>,
    ) -> Result<BTreeMap<String, String>, ValidationError> {
        let declared = || self.inputs.iter().map(|input| input.name.as_str());
        let defaults = self.inputs.iter().filter_map(|input| Some((input.name.clone(), input.default.clone()?.0)));
        let mut values: BTreeMap<_, _> = defaults.chain(ticket.into_iter().flat_map(Ticket::list_inputs)).collect();
        for (name, value) in given {
            if !declared().any(|declared_name| declared_name == name) {
                let hint = find_closest_name(name, declared())
                    .map_or("add it to the workflow's `inputs`".to_owned(), |suggestion| {
                        format!("did you mean `{suggestion}`?")
                    });
                return Err(ValidationError::new(
                    format!("inputs.{name}"),
                    format!("the workflow has no such input; {hint}"),
                ));
            }
            values.insert(name.clone(), value.0.clone());
        }
        let size: usize = given.values().map(|value| crate::util::text::stored_len(&value.0)).sum();
        require(
            size <= MAX_INPUTS_BYTES,
            "inputs",
            format!("are {size} bytes long together; the limit is {MAX_INPUTS_BYTES}"),
        )?;
        match declared().find(|name| !values.contains_key(*name)) {
            Some(name) => Err(ValidationError::new(format!("inputs.{name}"), "is required, since it has no default")),
            None => Ok(values),
        }
    }

    fn validate_inputs(&self) -> Result<(), ValidationError> {
        require(self.inputs.len() <= 32, "inputs", "a workflow has at most 32 inputs")?;
        for (index, input) in self.inputs.iter().enumerate() {
            let field = |name: &str| format!("inputs[{index}].{name}");
            let is_identifier = input.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let starts_with_letter = input.name.starts_with(|c: char| c.is_ascii_alphabetic());
            let hint = "use up to 64 letters, digits and `_`, starting with a letter";
            require(is_identifier && starts_with_letter && input.name.len() <= 64, field("name"), hint)?;
            let is_duplicate = self.inputs[..index].iter().any(|earlier| earlier.name == input.name);
            require(!is_duplicate, field("name"), format!("`{}` is declared twice", input.name))?;
            require_max_bytes(1000, &field("description"), input.description.as_deref())?;
            require_max_bytes(1000, &field("default"), input.default.as_ref().map(|value| value.0.as_str()))?;
        }
        Ok(())
    }

    /// Validates that the rules, playbooks and runs that use the workflow `name` still supply its inputs.
    fn validate_dependents(&self, name: &str, config: &Config) -> Result<(), ValidationError> {
        let describe_breakage = |noun: &str, dependent: &str, error| {
            ValidationError::new("inputs", format!("this would break {noun} `{dependent}` ({error})"))
        };
        for rule in config.rules.values().filter(|rule| rule.spec.action.workflow.as_deref() == Some(name)) {
            rule.spec.validate_inputs(self).map_err(|error| describe_breakage("rule", &rule.name, error))?;
        }
        for playbook in config.playbooks.values() {
            for step in playbook.spec.steps.iter().filter(|step| step.workflow.as_deref() == Some(name)) {
                self.resolve_inputs(&step.inputs, Some(&Ticket::default()))
                    .map_err(|error| describe_breakage("playbook", &playbook.name, error))?;
            }
        }
        if name == crate::config::defaults::VALIDATION_WORKFLOW {
            self.resolve_inputs(&Inputs::new(), Some(&Ticket::default()))?;
        }
        Ok(())
    }
}

impl Resource for Workflow {
    impl_resource_map!(Workflows, workflows);

    fn validate(&self, name: &str, config: &Config) -> Result<(), ValidationError> {
        require_max_bytes(MAX_TITLE_BYTES, "title", self.title.as_deref())?;
        require_max_bytes(MAX_NOTE_BYTES, "description", self.description.as_deref())?;
        if let Some(role) = &self.role {
            validate_name("role", role)?;
        }
        self.validate_inputs()?;
        let known: Vec<_> = self.inputs.iter().map(|input| input.name.as_str()).chain(ticket::INPUT_NAMES).collect();
        if self.steps.is_empty() || self.steps.iter().any(|step| step.agent) {
            prompt_template::validate_prompt(&self.prompt, &known)
                .map_err(|problem| ValidationError::new("prompt", problem))?;
        } else {
            require(self.prompt.is_empty(), "prompt", "no step uses it; add `{agent: true}` to `steps`")?;
        }
        require(self.steps.len() <= 20, "steps", "a workflow has at most 20 steps")?;
        require_max_bytes(32 * 1024, "steps", serde_json::to_string(&self.steps).ok().as_deref())?;
        self.steps.iter().enumerate().try_for_each(|(index, step)| {
            step.validate().map_err(|error| error.with_parent(&format!("steps[{index}]")))
        })?;
        self.session.validate().map_err(|error| error.with_parent("session"))?;
        self.guardrails.validate().map_err(|error| error.with_parent("guardrails"))?;
        self.validate_dependents(name, config)
    }
}
