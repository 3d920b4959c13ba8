//! The Gemini CLI driver, which reads `--output-format stream-json`. Gemini CLI accepts no result schema and no
//! effort, and reports tokens only at the end.

use beckon_domain::config::resources::{PermissionMode, SessionOptions};
use beckon_domain::util::text;
use serde_json::Value;

use super::arguments::{format_option, to_arguments};
use super::output_parser::{AgentOutputParser, TurnEnd, value_to_text};
use super::streamed_usage::sum_tokens;

pub fn build_arguments(session: &SessionOptions, conversation_id: Option<&str>) -> Vec<String> {
    // In non-interactive mode, `default` allows only reading.
    let mode = match session.permission_mode {
        Some(PermissionMode::ReadOnly) => "default",
        Some(PermissionMode::Full) => "yolo",
        _ => "auto_edit",
    };
    let mcp_tools = session.list_mcp_server_names().map(|name| format!("mcp_{name}_*"));
    let allowed_tools = session.allowed_tools.iter().flatten().cloned().chain(mcp_tools);
    [
        to_arguments(&["--output-format", "stream-json", "--skip-trust", "--approval-mode", mode]),
        format_option("--model", session.model.as_ref()),
        format_option("--resume", conversation_id),
        allowed_tools.flat_map(|tool| format_option("--allowed-tools", Some(tool))).collect(),
    ]
    .concat()
}

/// Returns the text for the transcript.
pub fn parse_event(parser: &mut AgentOutputParser<'_>, event: &Value) -> String {
    let error_message = &event["error"]["message"];
    match event["type"].as_str().unwrap_or_default() {
        "init" => {
            parser.conversation_id = Some(value_to_text(&event["session_id"]));
            parser.usage.model = Some(value_to_text(&event["model"]));
        }
        // A message arrives in chunks, and is added to the transcript at the next tool call or the result.
        "message" if event["role"] == "assistant" => {
            parser.last_message += &value_to_text(&event["content"]);
            parser.has_started = true;
        }
        "tool_use" => {
            let message = std::mem::take(&mut parser.last_message);
            parser.has_started = true;
            let call = parser.record_tool_call(&event["tool_id"], &event["tool_name"], &event["parameters"]);
            return format!("{message}\n{call}");
        }
        "tool_result" => {
            // A tool that would need permission is not registered at all.
            if matches!(event["error"]["type"].as_str(), Some("policy_violation" | "tool_not_registered")) {
                parser.denied_tools.insert(text::to_single_line(&value_to_text(error_message), 80));
            }
            return parser.record_tool_result(&event["tool_id"], event.get("output").unwrap_or(error_message));
        }
        "error" => return value_to_text(&event["message"]),
        "result" => {
            parser.usage.input_tokens = sum_tokens(&[&event["stats"]["input_tokens"]]);
            // Gemini's `output_tokens` omits reasoning tokens, which are billed at the same price.
            let total_tokens = sum_tokens(&[&event["stats"]["total_tokens"]]);
            parser.usage.output_tokens = total_tokens.saturating_sub(parser.usage.input_tokens);
            parser.turn_end = Some(match event["status"].as_str() {
                Some("success") => TurnEnd::Succeeded,
                _ => TurnEnd::Failed(value_to_text(error_message)),
            });
            return parser.last_message.clone();
        }
        _ => {}
    }
    String::new()
}
