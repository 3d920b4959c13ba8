//! The `agents` resource: a worker identity with roles and prompt instructions.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MAX_NOTE_BYTES, MAX_TITLE_BYTES, Resource, SessionOptions, impl_resource_map, validate_name};
use crate::config::Config;
use crate::util::validation::{ValidationError, require, require_max_bytes};

/// A worker identity that runners authenticate as.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub title: Option<String>,
    /// The agent accepts jobs with these roles, jobs with no role, and jobs that name it.
    #[serde(default)]
    pub roles: Vec<String>,
    /// Added to each of its prompts.
    pub instructions: Option<String>,
    /// Notes that are also added to each of its prompts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Defaults for the session options that a workflow omits.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub session: SessionOptions,
}

impl Agent {
    pub fn accepts_role(&self, role: Option<&str>) -> bool {
        role.is_none_or(|role| self.roles.iter().any(|agent_role| agent_role == role))
    }
}

impl Resource for Agent {
    impl_resource_map!(Agents, agents);

    fn validate(&self, name: &str, _: &Config) -> Result<(), ValidationError> {
        let reserved = ["any", "all", "same"].contains(&name);
        require(!reserved, "name", format!("`{name}` is a reserved value of a rule's `agent`; choose another name"))?;
        require_max_bytes(MAX_TITLE_BYTES, "title", self.title.as_deref())?;
        require_max_bytes(MAX_NOTE_BYTES, "instructions", self.instructions.as_deref())?;
        require_max_bytes(MAX_NOTE_BYTES, "notes", Some(&self.notes.join(" ")))?;
        self.session.validate().map_err(|error| error.with_parent("session"))?;
        require(self.roles.len() <= 20, "roles", "an agent has at most 20 roles")?;
        self.roles.iter().enumerate().try_for_each(|(index, role)| validate_name(&format!("roles[{index}]"), role))
    }
}
