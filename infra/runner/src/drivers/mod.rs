//! Drivers: running an agent's program and interpreting its output. The job reaches the program on stdin and in a
//! file, never in its arguments.

mod acp;
mod arguments;
mod claude;
mod codex;
mod conversation;
mod gemini;
mod gemini_home;
mod mcp;
mod output_handler;
mod output_parser;
mod prompt;
mod result;
mod streamed_usage;

use std::process::Command;

use anyhow::{Context, Result};
use beckon_domain::config::resources::PermissionMode;
use beckon_domain::job::{JobResult, Verdict};
use beckon_domain::util::config_values::DurationSpec;

use self::conversation::ConversationFile;
use self::mcp::McpConfig;
use self::output_parser::AgentOutputParser;
use self::result::take_result_file;
pub use self::result::{MAX_SUMMARY_BYTES, parse_result, result_from_output};
use crate::checkout::Checkout;
use crate::config::Driver;
use crate::execution::JobExecution;
use crate::execution::spend::Spend;
use crate::process::{self, CommandFailure, Invocation, OutputTail, Timeouts};
use crate::util::get_tail;

/// `step_outputs` is the output of the workflow's earlier steps, which is appended to the prompt.
pub async fn run_agent(execution: &JobExecution<'_>, checkout: &Checkout<'_>, step_outputs: &str) -> Result<JobResult> {
    let driver = execution.host.runner.driver;
    let prompt = prompt::build_prompt(&execution.job, driver, step_outputs);
    let agent = Agent { execution, checkout, driver, prompt: &prompt };
    match driver {
        Driver::Command => agent.run_plain_command().await,
        Driver::Claude | Driver::Codex | Driver::Gemini | Driver::Acp => agent.run_conversation().await,
    }
}

struct Agent<'a> {
    execution: &'a JobExecution<'a>,
    checkout: &'a Checkout<'a>,
    driver: Driver,
    prompt: &'a str,
}

impl Agent<'_> {
    /// The result is the content of the `BECKON_RESULT` file, or else the exit status and the tail of the output.
    async fn run_plain_command(&self) -> Result<JobResult> {
        let execution = self.execution;
        let mut tail = OutputTail::new(MAX_SUMMARY_BYTES);
        let mcp = self.prepare_mcp_servers()?;
        let invocation = self.build_invocation(None, mcp.as_ref())?;
        let command_result = process::run_command(execution, invocation, &mut tail).await;
        let result_file = take_result_file(&execution.get_scratch_file("result.json"));
        if let Ok(Some(json)) = &result_file {
            execution.spend.push(Spend::from_result_json(json).with_price(&execution.plan));
        }
        let failure = command_result?;
        let fallback = result_from_output(get_tail(&tail.text, MAX_SUMMARY_BYTES).trim(), failure);
        Ok(match result_file.and_then(|json| json.map(|json| parse_result(json, &fallback)).transpose()) {
            Ok(Some(result)) if !failure.is_some_and(CommandFailure::is_termination) => result,
            Ok(_) => fallback,
            Err(error) => {
                let message = format!("The file in BECKON_RESULT is not a result: {error:#}");
                result_from_output(&message, Some(fallback.summary))
            }
        })
    }

    /// Resumes the thread's conversation if the plan asks for that, and starts a new one if resuming fails.
    async fn run_conversation(&self) -> Result<JobResult> {
        let execution = self.execution;
        let directory = &self.checkout.directory;
        let conversation_file = ConversationFile::new(execution, directory);
        let mut previous_state = conversation_file.load().filter(|_| execution.plan.resume);
        loop {
            let resumed_id = previous_state.as_ref().map(|state| state.id.clone());
            let mut parser =
                AgentOutputParser::new(self.driver, &execution.plan, self.prompt, directory, previous_state.take());
            // Prepared for each invocation, since the previous one could change the files.
            let mcp = self.prepare_mcp_servers()?;
            if self.driver == Driver::Acp {
                parser.mcp_servers = mcp.as_ref().map(|mcp| mcp.servers.clone()).unwrap_or_default();
                parser.pending_messages.push(acp::build_initialize_request());
            }
            let invocation = self.build_invocation(resumed_id.as_deref(), mcp.as_ref())?;
            let failure = process::run_command(execution, invocation, &mut parser).await?;
            if let Some(mcp) = mcp {
                mcp.append_logs(execution);
            }
            if let Some(error) = &parser.mcp_error {
                return Ok(JobResult::new(Verdict::Failed, error));
            }
            let was_stopped = execution.is_interrupted() || failure.is_some_and(CommandFailure::is_termination);
            if resumed_id.is_some() && !parser.has_started && !was_stopped {
                execution.transcript.append("The earlier conversation could not be continued, so a new one begins.");
                continue;
            }
            if let Some(state) = parser.get_conversation_state() {
                conversation_file.save(&state)?;
            }
            execution.reached_max_cost.set(parser.reached_own_max_cost || parser.get_exceeded_max_cost().is_some());
            return Ok(parser.into_result(failure));
        }
    }

    /// Adds the driver's arguments and variables to `command`.
    fn configure_command(
        &self,
        command: &mut Command,
        conversation_id: Option<&str>,
        mcp: Option<&McpConfig>,
    ) -> Result<()> {
        let session = &self.execution.plan.session;
        let arguments = match self.driver {
            Driver::Claude => {
                let mcp_config_file = mcp.map(McpConfig::write_config_file).transpose()?;
                claude::build_arguments(session, conversation_id, mcp_config_file.as_deref())
            }
            Driver::Codex => {
                let mcp_arguments = mcp.map(|mcp| codex::configure_mcp_servers(&mcp.servers, command));
                let schema_file = self.execution.get_scratch_file("schema.json");
                codex::build_arguments(session, conversation_id, &schema_file, mcp_arguments.unwrap_or_default())?
            }
            Driver::Gemini => {
                if let Some(mcp) = mcp {
                    let home = gemini_home::create_home(mcp).context("cannot create a home for Gemini CLI")?;
                    command.env(gemini_home::HOME_VARIABLE, home);
                }
                gemini::build_arguments(session, conversation_id)
            }
            Driver::Command => {
                if let Some(mcp) = mcp {
                    command.env("BECKON_MCP_CONFIG", mcp.write_config_file()?);
                }
                Vec::new()
            }
            Driver::Acp => Vec::new(),
        };
        command.args(arguments);
        Ok(())
    }

    fn build_command(&self, driver_variables: &[&str]) -> Command {
        let configured_command = &self.execution.host.command;
        let mut command = self.execution.build_command(
            &configured_command[0],
            &self.checkout.variables,
            &self.checkout.directory,
            driver_variables,
        );
        command.args(&configured_command[1..]);
        command
    }

    fn prepare_mcp_servers(&self) -> Result<Option<McpConfig>> {
        McpConfig::prepare(self.execution, || self.build_command(&[]))
    }

    fn build_invocation(&self, conversation_id: Option<&str>, mcp: Option<&McpConfig>) -> Result<Invocation<'_>> {
        let session = &self.execution.plan.session;
        let mut command = self.build_command(self.driver.list_variable_patterns());
        self.configure_command(&mut command, conversation_id, mcp)?;
        let timeouts = Timeouts {
            total: session.stop_after.as_ref().map(DurationSpec::as_duration),
            idle: session.stop_when_idle.as_ref().map(DurationSpec::as_duration),
        };
        // Codex runs each command in bubblewrap, except with full access.
        let allows_nested_sandbox =
            self.driver == Driver::Codex && session.permission_mode != Some(PermissionMode::Full);
        Ok(Invocation { command, input: self.prompt, timeouts, allows_nested_sandbox })
    }
}

#[cfg(test)]
mod tests;
