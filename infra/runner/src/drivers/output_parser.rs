//! The state that each driver extracts from its agent's events, and the validated result that follows from it.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use beckon_domain::event::payload::as_text;
use beckon_domain::job::{ExecutionPlan, JobResult, Verdict};
use beckon_domain::spend::{Usage, add_costs};
use beckon_domain::util::text;
use serde_json::Value;

use super::conversation::ConversationState;
use super::mcp::McpServers;
use super::result::{MAX_SUMMARY_BYTES, find_last_result_object, parse_result, result_from_output};
use super::streamed_usage::StreamedUsage;
use crate::config::Driver;
use crate::execution::spend::Spend;
use crate::process::{CommandFailure, OutputTail};
use crate::util::get_tail;

const MAX_STDERR_BYTES: usize = 2000;
const MAX_TOOL_INPUT_BYTES: usize = 2000;
const MAX_TOOL_OUTPUT_BYTES: usize = 4000;

/// How an agent's turn ended, according to the agent.
#[derive(Clone, PartialEq)]
pub enum TurnEnd {
    Succeeded,
    Failed(String),
}

pub struct AgentOutputParser<'a> {
    pub driver: Driver,
    pub plan: &'a ExecutionPlan,
    pub prompt: &'a str,
    pub working_directory: &'a Path,
    /// The conversation to resume, until the agent reports its own.
    pub conversation_id: Option<String>,
    previous_state: ConversationState,
    pub last_message: String,
    /// The result, if the agent returned it separately from its last message.
    pub structured_result: Value,
    pub usage: Usage,
    pub cost: Option<f64>,
    pub streamed_usage: StreamedUsage,
    /// The ids of the tool calls that have not returned.
    pub running_tools: HashSet<String>,
    pub denied_tools: BTreeSet<String>,
    pub turn_end: Option<TurnEnd>,
    /// The agent's own limit, which is set to `session.max_cost`, ended its turn.
    pub reached_own_max_cost: bool,
    /// The agent has sent the prompt to the model.
    pub has_started: bool,
    /// The ACP messages to write to the agent's stdin.
    pub pending_messages: Vec<Value>,
    /// The categories of the options that have been set over ACP.
    pub configured_options: HashSet<&'static str>,
    /// The servers to declare over ACP.
    pub mcp_servers: McpServers,
    /// The ids of the ACP tool calls that go to one of those servers.
    pub mcp_tool_calls: HashSet<String>,
    /// Why the agent cannot use one of the session's MCP servers. It is then stopped.
    pub mcp_error: Option<String>,
    pub stderr_tail: OutputTail,
}

impl<'a> AgentOutputParser<'a> {
    pub fn new(
        driver: Driver,
        plan: &'a ExecutionPlan,
        prompt: &'a str,
        working_directory: &'a Path,
        previous_state: Option<ConversationState>,
    ) -> Self {
        Self {
            driver,
            plan,
            prompt,
            working_directory,
            conversation_id: previous_state.as_ref().map(|state| state.id.clone()),
            previous_state: previous_state.unwrap_or_default(),
            last_message: String::new(),
            structured_result: Value::Null,
            usage: Usage { model: plan.session.model.clone(), ..Usage::default() },
            cost: None,
            streamed_usage: StreamedUsage::default(),
            running_tools: HashSet::new(),
            denied_tools: BTreeSet::new(),
            turn_end: None,
            reached_own_max_cost: false,
            has_started: false,
            pending_messages: Vec::new(),
            configured_options: HashSet::new(),
            mcp_servers: McpServers::new(),
            mcp_tool_calls: HashSet::new(),
            mcp_error: None,
            stderr_tail: OutputTail::new(MAX_STDERR_BYTES),
        }
    }

    /// `session.max_cost`, if the agent is still working and has cost more than that.
    pub fn get_exceeded_max_cost(&self) -> Option<f64> {
        let max_cost = self.plan.session.max_cost.filter(|_| self.turn_end.is_none())?;
        (self.compute_spend().cost > Some(max_cost)).then_some(max_cost)
    }

    /// The state with which to resume the conversation, if there is one.
    pub fn get_conversation_state(&self) -> Option<ConversationState> {
        let usage = if self.usage.input_tokens > 0 { &self.usage } else { &self.previous_state.usage };
        Some(ConversationState {
            id: self.conversation_id.clone()?,
            cost: self.cost.unwrap_or(self.previous_state.cost),
            usage: usage.clone(),
        })
    }

    /// The agent's own verdict counts only if its turn succeeded, it was denied no tool, and its result is valid.
    pub fn into_result(mut self, command_failure: Option<CommandFailure>) -> JobResult {
        let structured_result = Some(self.structured_result.take()).filter(Value::is_object);
        let result = match structured_result.or_else(|| find_last_result_object(&self.last_message)) {
            Some(json) => parse_result(json, &JobResult::new(Verdict::Failed, ""))
                .map_err(|error| format!("The JSON that the agent returned is not a result: {error:#}")),
            None => Err("The agent returned no result.".to_owned()),
        };
        match (result, self.find_failure_reason(command_failure)) {
            (Ok(result), None) => result,
            (Ok(result), Some(reason)) => result_from_output(&result.summary, Some(reason)),
            (Err(result_error), reason) => {
                result_from_output(get_tail(&self.last_message, MAX_SUMMARY_BYTES), reason.or(Some(result_error)))
            }
        }
    }

    fn find_failure_reason(&self, command_failure: Option<CommandFailure>) -> Option<String> {
        let stderr = get_tail(&self.stderr_tail.text, MAX_STDERR_BYTES).trim();
        match (&self.turn_end, command_failure) {
            (_, Some(failure)) if failure.is_termination() => Some(failure.to_string()),
            (Some(TurnEnd::Failed(reason)), _) => Some(reason.clone()),
            (_, Some(failure)) => Some(format!("{failure} {stderr}")),
            (None, None) => Some(format!("The agent exited before its turn had ended. {stderr}")),
            (Some(TurnEnd::Succeeded), None) if self.denied_tools.is_empty() => None,
            (Some(TurnEnd::Succeeded), None) => Some(format!(
                "The agent was denied {}; see the session's `allowed_tools` and `permission_mode`.",
                text::format_list(&Vec::from_iter(&self.denied_tools))
            )),
        }
    }

    /// The agent's own totals once it has reported them, and until then an estimate from its messages. A `cost` in
    /// the model's result is ignored.
    pub fn compute_spend(&self) -> Spend {
        let cost = self.compute_attempt_cost();
        let usage = self.compute_attempt_usage();
        if usage.input_tokens > 0 {
            return Spend { cost, usage: Some(usage) }.with_price(self.plan);
        }
        match self.streamed_usage.get_spend(self.plan, usage.model.as_deref()) {
            // An agent that is interrupted may report totals of 0.
            Some(streamed) => Spend { cost: cost.filter(|cost| *cost > 0.0).or(streamed.cost), ..streamed },
            None => Spend { cost, usage: None },
        }
    }

    /// This attempt's share of the conversation's cost. A total below the previous one was restarted from 0.
    fn compute_attempt_cost(&self) -> Option<f64> {
        // The server would reject the entire result for a cost that is out of range.
        let total = self.cost.filter(|total| JobResult::COST_RANGE.contains(total))?;
        let previous_total = self.previous_state.cost;
        Some(if total >= previous_total { add_costs(total, -previous_total) } else { total })
    }

    /// This attempt's share of the conversation's tokens. A total below the previous one was restarted from 0.
    fn compute_attempt_usage(&self) -> Usage {
        let previous = &self.previous_state.usage;
        let mut usage = self.usage.clone();
        if self.driver == Driver::Codex && usage.input_tokens >= previous.input_tokens {
            usage.input_tokens -= previous.input_tokens;
            usage.output_tokens = usage.output_tokens.saturating_sub(previous.output_tokens);
        }
        usage
    }

    /// Returns the transcript's line for the call.
    pub fn record_tool_call(&mut self, id: &Value, name: &Value, input: &Value) -> String {
        self.running_tools.insert(id.to_string());
        self.last_message.clear();
        format!("→ {} {}", value_to_text(name), text::to_single_line(&value_to_text(input), MAX_TOOL_INPUT_BYTES))
    }

    /// Returns the transcript's lines for the result.
    pub fn record_tool_result(&mut self, id: &Value, output: &Value) -> String {
        self.running_tools.remove(&id.to_string());
        let output = value_to_text(output);
        let mut preceding_bytes = 0;
        // A secret that is split would not be masked, so only complete lines are omitted.
        let lines = output.lines().take_while(|line| {
            let starts_within_limit = preceding_bytes < MAX_TOOL_OUTPUT_BYTES;
            preceding_bytes += line.len();
            starts_within_limit
        });
        format!("← {}", lines.collect::<Vec<_>>().join("\n"))
    }
}

/// A string's content, any other value as JSON, or an empty string for null.
pub fn value_to_text(value: &Value) -> String {
    as_text(value).unwrap_or_default()
}
