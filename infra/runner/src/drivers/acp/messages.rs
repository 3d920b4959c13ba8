//! The messages of the Agent Client Protocol that the runner uses. Unknown fields and variants are ignored.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub const INITIALIZE: &str = "initialize";
pub const NEW_SESSION: &str = "session/new";
pub const LOAD_SESSION: &str = "session/load";
pub const SET_CONFIG_OPTION: &str = "session/set_config_option";
pub const PROMPT: &str = "session/prompt";
pub const SESSION_UPDATE: &str = "session/update";
pub const REQUEST_PERMISSION: &str = "session/request_permission";

pub const METHOD_NOT_FOUND: i32 = -32601;

/// A malformed `value` becomes the default, which for every type here grants nothing and reports no success.
pub fn parse_or_default<T: DeserializeOwned + Default>(value: Value) -> T {
    serde_json::from_value(value).unwrap_or_default()
}

/// For a field that must not invalidate the rest of its message.
fn deserialize_or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(input: D) -> Result<T, D::Error> {
    Value::deserialize(input).map(parse_or_default)
}

/// A JSON-RPC request, notification or response from the agent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct IncomingMessage {
    pub id: Value,
    pub method: Option<String>,
    pub params: Value,
    pub result: Value,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub error: Option<RpcError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RpcError {
    pub message: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InitializeRequest {
    pub protocol_version: u32,
    pub client_capabilities: ClientCapabilities,
    pub client_info: ClientInfo,
}

/// The runner offers the agent no file system and no terminal.
#[derive(Serialize)]
pub struct ClientCapabilities {}

#[derive(Serialize)]
pub struct ClientInfo {
    pub name: &'static str,
    pub version: &'static str,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InitializeResponse {
    pub agent_capabilities: AgentCapabilities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentCapabilities {
    pub load_session: bool,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub mcp_capabilities: McpCapabilities,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct McpCapabilities {
    pub http: bool,
}

/// The parameters of [`NEW_SESSION`] and [`LOAD_SESSION`].
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionRequest<'a> {
    pub cwd: &'a Path,
    pub mcp_servers: Vec<Value>,
    pub session_id: Option<&'a str>,
}

/// The response to [`NEW_SESSION`], [`LOAD_SESSION`] and [`SET_CONFIG_OPTION`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionResponse {
    pub session_id: Option<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub config_options: Vec<ConfigOption>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigOption {
    pub id: Value,
    pub category: Option<String>,
    pub current_value: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetConfigOptionRequest<'a> {
    pub session_id: Option<&'a str>,
    pub config_id: &'a Value,
    pub value: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PromptRequest<'a> {
    pub session_id: Option<&'a str>,
    pub prompt: [ContentBlock<'a>; 1],
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ContentBlock<'a> {
    Text { text: &'a str },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PromptResponse {
    pub stop_reason: String,
    #[serde(deserialize_with = "deserialize_or_default")]
    pub usage: TokenUsage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TokenUsage {
    pub input_tokens: Option<u64>,
    pub cached_read_tokens: Option<u64>,
    pub cached_write_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SessionNotification {
    pub update: SessionUpdate,
}

#[derive(Default, Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum SessionUpdate {
    AgentMessageChunk {
        content: MessageContent,
    },
    UsageUpdate {
        cost: Option<Cost>,
    },
    ToolCall(ToolCallUpdate),
    ToolCallUpdate(ToolCallUpdate),
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct MessageContent {
    pub text: String,
}

#[derive(Deserialize)]
pub struct Cost {
    pub amount: f64,
    pub currency: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolCallUpdate {
    pub tool_call_id: Value,
    pub title: Value,
    pub kind: Value,
    pub status: Option<String>,
    pub raw_input: Value,
    pub raw_output: Option<Value>,
    pub content: Value,
}

impl ToolCallUpdate {
    pub fn is_finished(&self) -> bool {
        matches!(self.status.as_deref(), Some("completed" | "failed"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PermissionRequest {
    pub tool_call: RequestedToolCall,
    pub options: Vec<PermissionOption>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestedToolCall {
    pub tool_call_id: Value,
    #[serde(rename = "_meta")]
    pub metadata: Value,
    pub kind: Option<String>,
    pub title: Option<String>,
    pub locations: Option<Vec<ToolCallLocation>>,
}

#[derive(Deserialize)]
pub struct ToolCallLocation {
    pub path: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PermissionOption {
    pub kind: String,
    pub option_id: Value,
}

#[derive(Serialize)]
pub struct PermissionResponse {
    pub outcome: PermissionOutcome,
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum PermissionOutcome {
    Cancelled,
    Selected { option_id: Value },
}
