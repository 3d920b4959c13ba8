//! Session options: the model, permissions, MCP servers, checkout and limits that an agent runs with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::mcp_server::{McpServer, validate_mcp_servers};
use crate::util::config_values::DurationSpec;
use crate::util::validation::{ValidationError, require, require_optional_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PermissionMode {
    ReadOnly,
    /// It may change files in its checkout.
    Edit,
    /// Every tool call is allowed without a prompt.
    Full,
}

impl PermissionMode {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckoutMode {
    Worktree,
    /// In the runner's working directory.
    InPlace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConversationMode {
    New,
    /// Continues the conversation of the last job with the same workflow, rule and ticket.
    Continue,
}

/// Options that a workflow omits are taken from the agent.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SessionOptions {
    pub model: Option<String>,
    /// The reasoning effort, as the agent's CLI names it.
    pub effort: Option<String>,
    /// `edit` unless set.
    pub permission_mode: Option<PermissionMode>,
    /// Tools that need no permission, as the agent's CLI names them.
    pub allowed_tools: Option<Vec<String>>,
    /// MCP servers by name. Their tools need no permission. A workflow's servers replace the agent's.
    pub mcp_servers: Option<BTreeMap<String, McpServer>>,
    /// `worktree` unless set.
    pub checkout: Option<CheckoutMode>,
    /// Unless set, a conversation is continued only by an answer or by a comment on a pull request.
    pub conversation: Option<ConversationMode>,
    #[schema(value_type = Option<String>)]
    pub stop_after: Option<DurationSpec>,
    #[schema(value_type = Option<String>)]
    pub stop_when_idle: Option<DurationSpec>,
    /// US dollars per attempt.
    pub max_cost: Option<f64>,
}

impl SessionOptions {
    pub fn list_mcp_server_names(&self) -> impl Iterator<Item = &str> {
        self.mcp_servers.iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    pub fn with_defaults(self, defaults: Self) -> Self {
        Self {
            model: self.model.or(defaults.model),
            effort: self.effort.or(defaults.effort),
            permission_mode: self.permission_mode.or(defaults.permission_mode),
            allowed_tools: self.allowed_tools.or(defaults.allowed_tools),
            mcp_servers: self.mcp_servers.or(defaults.mcp_servers),
            checkout: self.checkout.or(defaults.checkout),
            conversation: self.conversation.or(defaults.conversation),
            stop_after: self.stop_after.or(defaults.stop_after),
            stop_when_idle: self.stop_when_idle.or(defaults.stop_when_idle),
            max_cost: self.max_cost.or(defaults.max_cost),
        }
    }

    pub fn validate(&self) -> Result<(), ValidationError> {
        // Each value becomes a command-line argument of the agent.
        let is_safe_argument = |name: &String| {
            (1..=200).contains(&name.len()) && !name.starts_with('-') && !name.contains(char::is_control)
        };
        require(
            self.model.iter().all(is_safe_argument),
            "model",
            "must be 1 to 200 bytes, with no control characters and no leading `-`",
        )?;
        require(
            self.effort.iter().all(|effort| is_safe_argument(effort) && effort.chars().all(char::is_alphanumeric)),
            "effort",
            "use one word, such as high",
        )?;
        let tools = self.allowed_tools.as_deref().unwrap_or_default();
        require(
            tools.len() <= 100 && tools.iter().all(is_safe_argument),
            "allowed_tools",
            "list up to 100 tools' names",
        )?;
        if let Some(servers) = &self.mcp_servers {
            validate_mcp_servers(servers).map_err(|error| error.with_parent("mcp_servers"))?;
        }
        for (field, timeout) in [("stop_after", &self.stop_after), ("stop_when_idle", &self.stop_when_idle)] {
            if let Some(timeout) = timeout {
                timeout.validate_timeout(field)?;
            }
        }
        require_optional_value(self.max_cost, |max_cost| *max_cost > 0.0, "max_cost", "use more than 0")
    }
}
