//! The driver for the Agent Client Protocol, version 1. Only one request is open at a time, so its id is its method.

mod mcp;
mod messages;

use std::path::Path;

use beckon_domain::config::resources::{PermissionMode, SessionOptions};
use beckon_domain::util::text;
use serde::Serialize;
use serde_json::{Value, json};

use self::messages::*;
use super::output_parser::{AgentOutputParser, TurnEnd, value_to_text};

fn build_request(method: &str, params: impl Serialize) -> Value {
    json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
}

pub fn build_initialize_request() -> Value {
    let client_info = ClientInfo { name: "beckon", version: env!("CARGO_PKG_VERSION") };
    build_request(
        INITIALIZE,
        InitializeRequest { protocol_version: 1, client_capabilities: ClientCapabilities {}, client_info },
    )
}

/// Queues the reply or the next request in `parser.pending_messages`. Returns the text for the transcript.
pub fn parse_event(parser: &mut AgentOutputParser<'_>, event: Value) -> String {
    let IncomingMessage { id, method, params, result, error } = parse_or_default(event);
    let id_text = value_to_text(&id);
    let next_message = match (method.as_deref(), id_text.as_str()) {
        // The agent replays the history of a loaded session before the prompt.
        (Some(SESSION_UPDATE), _) if !parser.has_started => return String::new(),
        (Some(SESSION_UPDATE), _) => return handle_update(parser, parse_or_default(params)),
        // Any other notification.
        (Some(_), "") => return String::new(),
        (Some(REQUEST_PERMISSION), _) => {
            json!({"jsonrpc": "2.0", "id": id, "result": decide_permission(parser, parse_or_default(params))})
        }
        (Some(_), _) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})
        }
        (None, _) if let Some(error) = error => {
            let reason = format!("The agent rejected the request {id_text}: {}", value_to_text(&error.message));
            parser.turn_end = Some(TurnEnd::Failed(reason));
            return String::new();
        }
        (None, INITIALIZE) => match build_session_request(parser, parse_or_default(result)) {
            Ok(request) => request,
            Err(error) => {
                parser.mcp_error = Some(error);
                return String::new();
            }
        },
        (None, PROMPT) => return handle_prompt_response(parser, parse_or_default(result)),
        (None, _) => handle_session_response(parser, parse_or_default(result)),
    };
    parser.pending_messages.push(next_message);
    String::new()
}

fn build_session_request(parser: &AgentOutputParser<'_>, response: InitializeResponse) -> Result<Value, String> {
    let mcp_servers = mcp::build_server_list(&parser.mcp_servers, &response.agent_capabilities.mcp_capabilities)?;
    let session_id = parser.conversation_id.as_deref().filter(|_| response.agent_capabilities.load_session);
    let method = if session_id.is_some() { LOAD_SESSION } else { NEW_SESSION };
    Ok(build_request(method, SessionRequest { cwd: parser.working_directory, mcp_servers, session_id }))
}

/// Returns the request that sets the next option, or the prompt once all options are set.
fn handle_session_response(parser: &mut AgentOutputParser<'_>, response: SessionResponse) -> Value {
    if response.session_id.is_some() {
        parser.conversation_id = response.session_id;
    }
    let session_id = parser.conversation_id.as_deref();
    let session = &parser.plan.session;
    for (category, value) in [("model", &session.model), ("thought_level", &session.effort)] {
        let option = response.config_options.iter().find(|option| option.category.as_deref() == Some(category));
        // Each option is requested only once, in case the agent does not accept the value.
        if let Some((option, value)) = option.zip(value.as_deref())
            && option.current_value != value
            && parser.configured_options.insert(category)
        {
            return build_request(
                SET_CONFIG_OPTION,
                SetConfigOptionRequest { session_id, config_id: &option.id, value },
            );
        }
    }
    parser.has_started = true;
    build_request(PROMPT, PromptRequest { session_id, prompt: [ContentBlock::Text { text: parser.prompt }] })
}

fn handle_prompt_response(parser: &mut AgentOutputParser<'_>, response: PromptResponse) -> String {
    let sum_tokens = |counts: &[Option<u64>]| {
        let total = counts.iter().flatten().copied().fold(0, u64::saturating_add);
        u32::try_from(total).unwrap_or(u32::MAX)
    };
    let usage = response.usage;
    parser.usage.input_tokens = sum_tokens(&[usage.input_tokens, usage.cached_read_tokens, usage.cached_write_tokens]);
    parser.usage.output_tokens = sum_tokens(&[usage.output_tokens]);
    parser.turn_end = Some(match response.stop_reason.as_str() {
        "end_turn" => TurnEnd::Succeeded,
        stop_reason => TurnEnd::Failed(format!("The agent stopped with {stop_reason}.")),
    });
    parser.last_message.clone()
}

fn decide_permission(parser: &mut AgentOutputParser<'_>, request: PermissionRequest) -> PermissionResponse {
    let tool_call = &request.tool_call;
    // A request may identify its tool call only by the id.
    let is_mcp_call = (tool_call.title.is_none()
        && parser.mcp_tool_calls.contains(&tool_call.tool_call_id.to_string()))
        || is_session_mcp_call(parser, tool_call.kind.as_deref(), tool_call.title.as_deref(), &tool_call.metadata);
    let is_allowed = is_mcp_call || is_tool_call_allowed(tool_call, &parser.plan.session, parser.working_directory);
    if !is_allowed {
        let kind = tool_call.kind.as_deref().unwrap_or_default();
        let title = tool_call.title.as_deref().unwrap_or_default();
        parser.denied_tools.insert(text::to_single_line(&format!("{kind} ({title})"), 80));
    }
    let option_kind = if is_allowed { "allow_once" } else { "reject_once" };
    let outcome = match request.options.into_iter().find(|option| option.kind == option_kind) {
        Some(option) => PermissionOutcome::Selected { option_id: option.option_id },
        None => PermissionOutcome::Cancelled,
    };
    PermissionResponse { outcome }
}

fn is_session_mcp_call(
    parser: &AgentOutputParser<'_>,
    kind: Option<&str>,
    title: Option<&str>,
    metadata: &Value,
) -> bool {
    mcp::find_server_name(kind, title, metadata).is_some_and(|name| parser.mcp_servers.contains_key(name))
}

/// An entry of `session.allowed_tools` is a kind of tool, such as `execute`, or a tool call's title.
fn is_tool_call_allowed(tool_call: &RequestedToolCall, session: &SessionOptions, working_directory: &Path) -> bool {
    let mode = session.permission_mode.unwrap_or(PermissionMode::Edit);
    let kind = tool_call.kind.as_deref().unwrap_or_default();
    let title = tool_call.title.as_deref().unwrap_or_default();
    if mode == PermissionMode::Full || session.allowed_tools.iter().flatten().any(|tool| tool == kind || tool == title)
    {
        return true;
    }
    let is_inside = |path: &str| !path.contains("..") && working_directory.join(path).starts_with(working_directory);
    if !tool_call.locations.iter().flatten().all(|location| location.path.as_deref().is_some_and(is_inside)) {
        return false;
    }
    match kind {
        "read" | "search" | "think" => true,
        "edit" | "delete" | "move" => mode == PermissionMode::Edit,
        _ => false,
    }
}

fn handle_update(parser: &mut AgentOutputParser<'_>, notification: SessionNotification) -> String {
    match notification.update {
        SessionUpdate::AgentMessageChunk { content } => parser.last_message += &content.text,
        SessionUpdate::UsageUpdate { cost: Some(cost) } if cost.currency == "USD" => parser.cost = Some(cost.amount),
        SessionUpdate::ToolCall(call) | SessionUpdate::ToolCallUpdate(call) if call.is_finished() => {
            return parser.record_tool_result(&call.tool_call_id, call.raw_output.as_ref().unwrap_or(&call.content));
        }
        SessionUpdate::ToolCall(call) => {
            if is_session_mcp_call(parser, call.kind.as_str(), call.title.as_str(), &Value::Null) {
                parser.mcp_tool_calls.insert(call.tool_call_id.to_string());
            }
            let message = std::mem::take(&mut parser.last_message);
            return format!("{message}\n{}", parser.record_tool_call(&call.tool_call_id, &call.title, &call.raw_input));
        }
        _ => {}
    }
    String::new()
}
