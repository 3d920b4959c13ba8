//! The Codex driver, which reads `exec --json`. Codex has a sandbox mode instead of a list of allowed tools, and
//! reports tokens only at the end.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use beckon_domain::config::resources::{PermissionMode, ResolvedMcpServer, SessionOptions};
use serde_json::{Value, json};

use super::arguments::{format_option, to_arguments};
use super::mcp::McpServers;
use super::output_parser::{AgentOutputParser, TurnEnd, value_to_text};
use super::result::build_result_schema;
use super::streamed_usage::sum_tokens;
use crate::util::remove_path;

/// Codex's default is too short for a server that `npx` or `uvx` has to download first.
const MCP_STARTUP_TIMEOUT_SECONDS: u32 = 120;

/// Also writes the result's schema to `schema_file`.
pub fn build_arguments(
    session: &SessionOptions,
    conversation_id: Option<&str>,
    schema_file: &Path,
    mcp_arguments: Vec<String>,
) -> Result<Vec<String>> {
    // An earlier step may have left a symlink there.
    remove_path(schema_file)?;
    std::fs::write(schema_file, build_result_schema().to_string())?;
    let sandbox = match session.permission_mode {
        Some(PermissionMode::ReadOnly) => "read-only",
        Some(PermissionMode::Full) => "danger-full-access",
        _ => "workspace-write",
    };
    let arguments = [
        to_arguments(&["exec", "--json", "--skip-git-repo-check", "--sandbox", sandbox]),
        format_option("--output-schema", Some(schema_file.display())),
        format_option("--model", session.model.as_ref()),
        format_option("-c", session.effort.as_ref().map(|effort| format!("model_reasoning_effort={effort}"))),
        mcp_arguments,
        format_option("resume", conversation_id),
        to_arguments(&["-"]),
    ];
    Ok(arguments.concat())
}

/// Returns the arguments that declare `servers`, and sets a variable on `command` for each header's value.
///
/// A JSON string, or an array of them, is also valid TOML.
pub fn configure_mcp_servers(servers: &McpServers, command: &mut Command) -> Vec<String> {
    let mut arguments = Vec::new();
    for (server_index, (name, server)) in servers.iter().enumerate() {
        let transport = match server {
            // The variables are in its launch script.
            ResolvedMcpServer::Stdio { command, args, .. } => {
                format!("command={},args={}", json!(command), json!(args))
            }
            ResolvedMcpServer::Http { url, headers } => {
                let mut entries = Vec::new();
                for (header_index, (header, value)) in headers.iter().enumerate() {
                    let variable = format!("BECKON_MCP_SECRET_{server_index}_{header_index}");
                    entries.push(format!("{}={}", json!(header), json!(variable)));
                    command.env(variable, value);
                }
                format!("url={},env_http_headers={{{}}}", json!(url), entries.join(","))
            }
        };
        let options = format!(
            r#"required=true,default_tools_approval_mode="approve",startup_timeout_sec={MCP_STARTUP_TIMEOUT_SECONDS}"#
        );
        arguments.extend(format_option("-c", Some(format!("mcp_servers.{name}={{{transport},{options}}}"))));
    }
    arguments
}

/// Returns the text for the transcript.
pub fn parse_event(parser: &mut AgentOutputParser<'_>, event: &Value) -> String {
    let item = &event["item"];
    match (event["type"].as_str().unwrap_or_default(), item["type"].as_str().unwrap_or_default()) {
        ("thread.started", _) => parser.conversation_id = Some(value_to_text(&event["thread_id"])),
        ("turn.started", _) => parser.has_started = true,
        ("turn.completed", _) => {
            parser.usage.input_tokens = sum_tokens(&[&event["usage"]["input_tokens"]]);
            parser.usage.output_tokens = sum_tokens(&[&event["usage"]["output_tokens"]]);
            parser.turn_end = Some(TurnEnd::Succeeded);
        }
        ("turn.failed", _) => parser.turn_end = Some(TurnEnd::Failed(value_to_text(&event["error"]["message"]))),
        ("error", _) | (_, "error") => return value_to_text(event.get("message").unwrap_or(&item["message"])),
        ("item.completed", "agent_message") => {
            parser.last_message = value_to_text(&item["text"]);
            return parser.last_message.clone();
        }
        (_, "reasoning" | "todo_list" | "agent_message") => {}
        ("item.started", _) => {
            return parser.record_tool_call(&item["id"], &item["type"], item.get("command").unwrap_or(item));
        }
        ("item.completed", item_type) => {
            if item["status"] == "declined" {
                parser.denied_tools.insert(item_type.to_owned());
            }
            return parser.record_tool_result(&item["id"], item.get("aggregated_output").unwrap_or(item));
        }
        _ => {}
    }
    String::new()
}
