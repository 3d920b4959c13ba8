//! The Claude Code driver, which reads `--output-format stream-json`.

use std::path::Path;

use beckon_domain::config::resources::{PermissionMode, SessionOptions};
use serde_json::Value;

use super::arguments::{format_option, to_arguments};
use super::output_parser::{AgentOutputParser, TurnEnd, value_to_text};
use super::result::build_result_schema;
use super::streamed_usage::sum_tokens;

pub fn build_arguments(
    session: &SessionOptions,
    conversation_id: Option<&str>,
    mcp_config_file: Option<&Path>,
) -> Vec<String> {
    let mode = match session.permission_mode {
        Some(PermissionMode::ReadOnly) => "dontAsk",
        Some(PermissionMode::Full) => "bypassPermissions",
        _ => "acceptEdits",
    };
    [
        to_arguments(&["-p", "--output-format", "stream-json", "--verbose"]),
        to_arguments(&["--permission-prompts", "none", "--permission-mode", mode]),
        // `--bare` would also omit the repository's CLAUDE.md and skills, so only its hooks and MCP servers are disabled.
        to_arguments(&["--settings", r#"{"disableAllHooks":true}"#]),
        to_arguments(&["--setting-sources", "user,project", "--strict-mcp-config"]),
        format_option("--mcp-config", mcp_config_file.map(Path::display)),
        format_option("--json-schema", Some(build_result_schema())),
        format_option("--model", session.model.as_ref()),
        format_option("--effort", session.effort.as_ref()),
        format_option("--max-budget-usd", session.max_cost),
        format_option("--resume", conversation_id),
        to_arguments(&["--allowed-tools", "Skill", "Bash(beckon tickets *)", "Bash(beckon state *)"]),
        session.list_mcp_server_names().map(|name| format!("mcp__{name}")).collect(),
        session.allowed_tools.clone().unwrap_or_default(),
    ]
    .concat()
}

/// Returns the text for the transcript.
pub fn parse_event(parser: &mut AgentOutputParser<'_>, event: &Value) -> String {
    if let Some(session_id) = event["session_id"].as_str() {
        parser.conversation_id = Some(session_id.to_owned());
    }
    match event["type"].as_str() {
        Some("system") if event["subtype"] == "init" => parse_init_event(parser, event),
        Some("assistant") => {
            parser.streamed_usage.record(&event["message"]);
            parser.has_started = true;
        }
        Some("result") => parse_result_event(parser, event),
        _ => {}
    }
    let blocks = event["message"]["content"].as_array().into_iter().flatten();
    let entries = blocks.map(|block| match block["type"].as_str() {
        Some("text") if event["type"] == "assistant" => {
            parser.last_message = value_to_text(&block["text"]);
            parser.last_message.clone()
        }
        Some("tool_use") => parser.record_tool_call(&block["id"], &block["name"], &block["input"]),
        Some("tool_result") => parser.record_tool_result(&block["tool_use_id"], &block["content"]),
        _ => String::new(),
    });
    entries.collect::<Vec<_>>().join("\n")
}

/// Claude Code would continue without the tools of an MCP server that it could not connect to.
fn parse_init_event(parser: &mut AgentOutputParser<'_>, event: &Value) {
    parser.usage.model = Some(value_to_text(&event["model"]));
    for server in event["mcp_servers"].as_array().into_iter().flatten() {
        if let Some(name) = parser.plan.session.list_mcp_server_names().find(|name| server["name"] == *name)
            && let Some(status @ ("failed" | "needs-auth")) = server["status"].as_str()
        {
            parser.mcp_error = Some(format!(
                "session.mcp_servers.{name}: the agent could not connect to it (status `{status}`). \
                 The transcript has the stderr of a `command`."
            ));
        }
    }
}

fn parse_result_event(parser: &mut AgentOutputParser<'_>, event: &Value) {
    let usage = &event["usage"];
    parser.usage.input_tokens =
        sum_tokens(&[&usage["input_tokens"], &usage["cache_creation_input_tokens"], &usage["cache_read_input_tokens"]]);
    parser.usage.output_tokens = sum_tokens(&[&usage["output_tokens"]]);
    parser.cost = event["total_cost_usd"].as_f64();
    parser.structured_result = event["structured_output"].clone();
    let denials = event["permission_denials"].as_array().into_iter().flatten();
    parser.denied_tools.extend(denials.map(|denial| value_to_text(&denial["tool_name"])));
    parser.reached_own_max_cost = event["subtype"] == "error_max_budget_usd";
    parser.turn_end = Some(if event["is_error"] == true || event["subtype"] != "success" {
        let details = value_to_text(event.get("errors").unwrap_or(&event["result"]));
        TurnEnd::Failed(format!("The agent ended with {}: {details}", value_to_text(&event["subtype"])))
    } else {
        TurnEnd::Succeeded
    });
}
