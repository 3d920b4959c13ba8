//! The session's MCP servers, prepared for one invocation of an agent.
//!
//! The agent's program starts the servers and connects to them. Their secrets are in a temporary directory beside the
//! job's other files, which is outside the checkout and is removed before the next step.

mod launch_script;
mod server_log;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use beckon_domain::config::resources::ResolvedMcpServer;
use serde_json::json;
use tempfile::TempDir;

use self::launch_script::build_launch_script;
use self::server_log::ServerLog;
use crate::config::Driver;
use crate::environment;
use crate::execution::JobExecution;

pub type McpServers = BTreeMap<String, ResolvedMcpServer>;

pub struct McpConfig {
    pub servers: McpServers,
    directory: TempDir,
    logs: Vec<ServerLog>,
}

impl McpConfig {
    /// `None` if the session has no servers. `build_step_command` gives the environment and directory of a step.
    pub fn prepare(execution: &JobExecution<'_>, build_step_command: impl FnOnce() -> Command) -> Result<Option<Self>> {
        let Some(servers) = execution.plan.session.mcp_servers.as_ref().filter(|servers| !servers.is_empty()) else {
            return Ok(None);
        };
        let runner = execution.host.runner;
        let step_command = build_step_command();
        let step_variables = list_variables(&step_command);
        let mut referable_variables = step_variables.clone();
        referable_variables.extend(environment::list_mcp_variables(runner));
        let directory = tempfile::Builder::new().prefix("mcp-").tempdir_in(execution.get_scratch_file(""))?;
        let mut config = Self { servers: McpServers::new(), directory, logs: Vec::new() };
        for (name, server) in servers {
            let field = format!("session.mcp_servers.{name}");
            let mut server = server.resolve(&referable_variables).map_err(|error| error.with_parent(&field))?;
            if let ResolvedMcpServer::Stdio { command, args, env } = &server
                && runner.driver != Driver::Command
            {
                let mut variables = step_variables.clone();
                variables.extend(env.clone());
                let working_directory = step_command.get_current_dir().unwrap_or(&runner.working_directory);
                which::which_in(command, variables.get("PATH"), working_directory).ok().with_context(|| {
                    format!("{field}.command: cannot run `{command}` on the runner: it is missing, or not executable")
                })?;
                let mut server_command = Command::new(command);
                server_command.args(args).envs(variables).current_dir(working_directory);
                server = config.wrap_in_launch_script(name, &server_command)?;
            }
            config.servers.insert(name.clone(), server);
        }
        Ok(Some(config))
    }

    /// Each agent's program filters a server's environment differently and expands `$` in its configuration, and Codex
    /// takes that on its command line. A script gives the server the same arguments and variables under all of them.
    fn wrap_in_launch_script(&mut self, name: &str, command: &Command) -> Result<ResolvedMcpServer> {
        let [script_path, log_path] = ["sh", "log"].map(|suffix| self.get_directory().join(format!("{name}.{suffix}")));
        std::fs::write(&script_path, build_launch_script(command, &log_path))?;
        self.logs.push(ServerLog::create(name, &log_path)?);
        Ok(ResolvedMcpServer::Stdio {
            command: "/usr/bin/env".to_owned(),
            args: vec!["-i".to_owned(), "/bin/sh".to_owned(), script_path.display().to_string()],
            env: BTreeMap::new(),
        })
    }

    pub fn get_directory(&self) -> &Path {
        self.directory.path()
    }

    /// Writes the servers as `{"mcpServers": {NAME: …}}`, and returns the file's path.
    pub fn write_config_file(&self) -> Result<PathBuf> {
        let path = self.get_directory().join("mcp.json");
        std::fs::write(&path, json!({"mcpServers": self.servers}).to_string())?;
        Ok(path)
    }

    /// Adds the end of each server's stderr to the transcript. Agents' programs discard it.
    pub fn append_logs(&self, execution: &JobExecution<'_>) {
        self.logs.iter().filter_map(ServerLog::format_tail).for_each(|text| execution.transcript.append(&text));
    }
}

/// Omits a variable that is not UTF-8.
fn list_variables(command: &Command) -> BTreeMap<String, String> {
    let variables = command.get_envs().filter_map(|(name, value)| name.to_str().zip(value?.to_str()));
    variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
