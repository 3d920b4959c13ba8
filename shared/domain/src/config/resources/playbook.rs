//! The `playbooks` resource: a sequence of workflow and wait steps.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MAX_NOTE_BYTES, MAX_TITLE_BYTES, Resource, ResourceKind, Workflow, impl_resource_map, validate_name};
use crate::config::Config;
use crate::ticket::Ticket;
use crate::util::config_values::Inputs;
use crate::util::validation::{ValidationError, require, require_max_bytes};

const MAX_STEPS: usize = 20;
const MAX_STEPS_BYTES: usize = 48 * 1024;

/// Steps that run in sequence on one ticket.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Playbook {
    pub title: Option<String>,
    pub description: Option<String>,
    pub steps: Vec<PlaybookStep>,
}

/// Either a `workflow` for an agent, or a `wait` for a person.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlaybookStep {
    pub workflow: Option<String>,
    /// What a person must do before the run continues.
    pub wait: Option<String>,
    /// Overrides the workflow's role.
    pub role: Option<String>,
    #[serde(skip_serializing_if = "Inputs::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub inputs: Inputs,
    /// The status that the ticket moves to when this step begins.
    pub status: Option<String>,
    /// Rework restarts at this step instead of the first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rework: bool,
}

impl PlaybookStep {
    fn validate(&self, config: &Config) -> Result<(), ValidationError> {
        require_max_bytes(MAX_TITLE_BYTES, "status", self.status.as_deref())?;
        match (&self.workflow, &self.wait) {
            (Some(name), None) => {
                if let Some(role) = &self.role {
                    validate_name("role", role)?;
                }
                let workflow = config.find::<Workflow>("workflow", name)?;
                workflow.spec.resolve_inputs(&self.inputs, Some(&Ticket::default())).map(drop)
            }
            (None, Some(request)) => {
                require(!request.trim().is_empty(), "wait", "say what the person should do")?;
                require(self.role.is_none() && self.inputs.is_empty(), "wait", "takes neither a role nor inputs")?;
                require_max_bytes(2000, "wait", Some(request))
            }
            _ => Err(ValidationError::new("", "a step has either a `workflow` or a `wait`")),
        }
    }
}

impl Resource for Playbook {
    impl_resource_map!(Playbooks, playbooks);

    fn validate(&self, name: &str, config: &Config) -> Result<(), ValidationError> {
        require(name != "skip", "name", "`skip` is a reserved value of `routing`; choose another name")?;
        require_max_bytes(MAX_TITLE_BYTES, "title", self.title.as_deref())?;
        require_max_bytes(MAX_NOTE_BYTES, "description", self.description.as_deref())?;
        require(
            (1..=MAX_STEPS).contains(&self.steps.len()),
            "steps",
            format!("a playbook has 1 to {MAX_STEPS} steps"),
        )?;
        for (index, step) in self.steps.iter().enumerate() {
            step.validate(config).map_err(|error| error.with_parent(&format!("steps[{index}]")))?;
        }
        require(self.steps.iter().filter(|step| step.rework).count() <= 1, "steps", "only one step can have `rework`")?;
        require_max_bytes(MAX_STEPS_BYTES, "steps", serde_json::to_string(&self.steps).ok().as_deref())
    }

    fn list_references(&self) -> Vec<(ResourceKind, &str)> {
        self.steps.iter().filter_map(|step| Some((ResourceKind::Workflows, step.workflow.as_deref()?))).collect()
    }
}
