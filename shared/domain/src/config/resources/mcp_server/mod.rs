//! The MCP servers of a session. Their secrets are `${env:NAME}` references, which only a runner resolves.

mod references;
#[cfg(test)]
mod tests;
mod validation;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::references::expand_references;
pub use self::references::is_variable_name;
pub(super) use self::validation::validate_mcp_servers;
use crate::util::config_values::Scalar;
use crate::util::validation::{ValidationError, require};

/// An MCP server whose tools the agent may call: either `command` with `args` and `env`, or `url` with `headers`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    /// A program on the runner that serves MCP on stdio.
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<Scalar>,
    /// The program's additional variables. `${env:NAME}` in a value stands for a variable of the runner.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Scalar>,
    /// A Streamable HTTP endpoint.
    pub url: Option<String>,
    /// Sent with each request. `${env:NAME}` in a value stands for a variable of the runner.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Scalar>,
}

/// A server with its secrets, serialised as an entry of an `mcpServers` file. It has no `Debug`, so it is never logged.
#[derive(Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ResolvedMcpServer {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

impl McpServer {
    /// Replaces each reference with its value in `variables`. An error names the variable, never a value.
    pub fn resolve(&self, variables: &BTreeMap<String, String>) -> Result<ResolvedMcpServer, ValidationError> {
        let expand_values = |field: &str, values: &BTreeMap<String, Scalar>| {
            let expand_entry = |(name, value): (&String, &Scalar)| match expand_references(&value.0, variables) {
                Ok(expanded) => Ok((name.clone(), expanded)),
                Err(problem) => Err(ValidationError::new(format!("{field}.{name}"), problem)),
            };
            values.iter().map(expand_entry).collect::<Result<BTreeMap<_, _>, _>>()
        };
        let Some(url) = self.url.clone() else {
            return Ok(ResolvedMcpServer::Stdio {
                command: self.command.clone().unwrap_or_default(),
                args: self.args.iter().map(|argument| argument.0.clone()).collect(),
                env: expand_values("env", &self.env)?,
            });
        };
        let headers = expand_values("headers", &self.headers)?;
        for (name, value) in &headers {
            // An agent's program would expand `${NAME}` from its own environment.
            require(
                !value.contains(char::is_control) && !value.contains("${"),
                format!("headers.{name}"),
                "the value of its variable contains a line break, another control character or `${`",
            )?;
        }
        Ok(ResolvedMcpServer::Http { url, headers })
    }
}
