//! The resources that admins save. Each rejects unknown fields, so that a misspelt filter cannot widen a rule.

mod action;
mod agent;
mod budget;
mod connection;
mod guardrails;
mod mcp_server;
mod person;
mod playbook;
mod reporting;
mod repository;
mod rule;
mod session_options;
mod settings;
mod trigger_references;
mod workflow;
mod workflow_step;
mod workspace;

pub use action::{Action, ActionKind, AgentSelector, Approval, RunVia};
pub use agent::Agent;
pub use budget::{Budget, BudgetAction};
pub use connection::CredentialCheck;
pub use guardrails::{Guardrails, ReviewProfile};
pub use mcp_server::{McpServer, ResolvedMcpServer, is_variable_name};
pub use person::{AllowedRequesters, Person, RequestPermissions};
pub use playbook::{Playbook, PlaybookStep};
pub use reporting::{ReportKind, ReportTarget, Reporting};
pub use repository::{PullRequestPolicy, RepositoryLink};
pub use rule::Rule;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use session_options::{CheckoutMode, ConversationMode, PermissionMode, SessionOptions};
pub use settings::{EffortTier, Price, SKIP_ROUTE, Settings};
use utoipa::ToSchema;
pub use workflow::{Workflow, WorkflowInput};
pub use workflow_step::{StepCall, WorkflowStep};
pub use workspace::{Overflow, ProjectLink, StatusMapping, Workspace};

use super::Config;
use crate::providers::Connection;
use crate::util::time::Time;
use crate::util::validation::{ValidationError, require, require_optional_value, require_value};

pub fn normalize_url(field: &str, text: &str, _: bool) -> Result<String, ValidationError> {
    crate::providers::normalize_base_url(field, text)
}

const MAX_TITLE_BYTES: usize = 400;
const MAX_NOTE_BYTES: usize = 16 * 1024;

/// In dependency order: each kind references only earlier kinds, except that a chat connection references a
/// workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ResourceKind {
    Connections,
    Agents,
    Workflows,
    Playbooks,
    Workspaces,
    People,
    Rules,
}

impl_string_enum!(ResourceKind);

impl ResourceKind {
    pub fn singular_name(self) -> &'static str {
        if self == Self::People { "person" } else { self.as_str().trim_end_matches('s') }
    }

    /// Calls `visitor` with the resource type of this kind.
    pub fn dispatch<V: ResourceVisitor>(self, visitor: V) -> V::Output {
        match self {
            Self::Connections => visitor.visit::<Connection>(),
            Self::Agents => visitor.visit::<Agent>(),
            Self::Workflows => visitor.visit::<Workflow>(),
            Self::Playbooks => visitor.visit::<Playbook>(),
            Self::Workspaces => visitor.visit::<Workspace>(),
            Self::People => visitor.visit::<Person>(),
            Self::Rules => visitor.visit::<Rule>(),
        }
    }
}

/// An operation that is generic over the resource type, for [`ResourceKind::dispatch`].
pub trait ResourceVisitor {
    type Output;

    fn visit<T: Resource>(self) -> Self::Output;
}

/// A resource with its metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved<T> {
    pub name: String,
    /// Starts at 1, and increases with each save that changes the resource.
    pub version: u64,
    pub created_at: Time,
    pub updated_at: Time,
    /// When it was created or last enabled.
    pub active_since: Time,
    /// The application that manages it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    pub spec: T,
}

impl<T: Resource> Saved<T> {
    pub fn next_version(name: &str, before: Option<&Self>, spec: T, now: Time) -> Self {
        Self {
            name: name.to_owned(),
            version: before.map_or(1, |before| before.version + 1),
            created_at: before.map_or(now, |before| before.created_at),
            updated_at: now,
            // An edit preserves it. Otherwise events that were queued during the edit would match neither version.
            active_since: before.filter(|before| before.spec.is_enabled()).map_or(now, |before| before.active_since),
            owner: before.and_then(|before| before.owner.clone()),
            spec,
        }
    }
}

pub type ResourceMap<T> = std::collections::BTreeMap<String, std::sync::Arc<Saved<T>>>;

pub trait Resource: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: ResourceKind;

    fn get_map(config: &Config) -> &ResourceMap<Self>;

    fn get_map_mut(config: &mut Config) -> &mut ResourceMap<Self>;

    /// Validates the resource as if it were saved under `name` in `config`.
    fn validate(&self, name: &str, config: &Config) -> Result<(), ValidationError>;

    /// The kind and name of each resource that this one references.
    fn list_references(&self) -> Vec<(ResourceKind, &str)> {
        Vec::new()
    }

    fn is_enabled(&self) -> bool {
        true
    }

    /// The resource as a configuration file has it.
    fn to_export_json(&self, _name: &str) -> serde_json::Value {
        self.to_definition_json()
    }

    /// The definition that is stored in its revisions.
    fn to_definition_json(&self) -> serde_json::Value {
        serde_json::json!(self)
    }
}

/// Implements [`Resource::KIND`] and the accessors of the kind's map in [`Config`].
macro_rules! impl_resource_map {
    ($kind:ident, $field:ident) => {
        const KIND: $crate::config::resources::ResourceKind = $crate::config::resources::ResourceKind::$kind;

        fn get_map(config: &Config) -> &$crate::config::resources::ResourceMap<Self> {
            &config.$field
        }

        fn get_map_mut(config: &mut Config) -> &mut $crate::config::resources::ResourceMap<Self> {
            &mut config.$field
        }
    };
}
use impl_resource_map;

use crate::util::string_enum::impl_string_enum;

/// Fields that the API adds to a resource in responses. A save ignores them, so a response can be sent back as a
/// request.
pub const READ_ONLY_FIELDS: [&str; 6] = ["name", "version", "created_at", "updated_at", "managed_by", "status"];

pub fn is_valid_name(name: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 64
        && name.starts_with(is_alphanumeric)
        && name.chars().all(|c| is_alphanumeric(c) || "-_.".contains(c))
}

pub fn validate_name(field: &str, name: &str) -> Result<(), ValidationError> {
    require_value(
        is_valid_name(name),
        field,
        name,
        "use up to 64 lower-case letters, digits, `-`, `_` or `.`, as in `bug-fix`",
    )
}

fn validate_concurrency(max_concurrent: Option<u32>, overflow: Overflow) -> Result<(), ValidationError> {
    require_optional_value(
        max_concurrent,
        |max_concurrent| (1..=500).contains(max_concurrent),
        "max_concurrent",
        "use 1 to 500, or no limit",
    )?;
    require(overflow == Overflow::Wait || max_concurrent.is_some(), "overflow", "only applies with `max_concurrent`")
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
