//! MCP servers in the Agent Client Protocol: declaring them, and recognising the calls of their tools.

use std::collections::BTreeMap;

use beckon_domain::config::resources::ResolvedMcpServer;
use serde_json::{Value, json};

use super::messages::McpCapabilities;
use crate::drivers::mcp::McpServers;

/// The `mcpServers` of a session request. Every agent supports stdio, but HTTP is optional.
pub fn build_server_list(servers: &McpServers, capabilities: &McpCapabilities) -> Result<Vec<Value>, String> {
    let to_pairs = |values: &BTreeMap<String, String>| {
        Vec::from_iter(values.iter().map(|(name, value)| json!({"name": name, "value": value})))
    };
    let build_entry = |(name, server): (&String, &ResolvedMcpServer)| match server {
        ResolvedMcpServer::Stdio { command, args, env } => {
            Ok(json!({"name": name, "command": command, "args": args, "env": to_pairs(env)}))
        }
        ResolvedMcpServer::Http { url, headers } if capabilities.http => {
            Ok(json!({"type": "http", "name": name, "url": url, "headers": to_pairs(headers)}))
        }
        ResolvedMcpServer::Http { .. } => {
            Err(format!("session.mcp_servers.{name}: the agent does not support MCP servers with a `url`."))
        }
    };
    servers.iter().map(build_entry).collect()
}

/// The name of the MCP server that a tool call is for. The protocol has no field for it, so this reads Gemini CLI's
/// `_meta`, or the title: `SERVER: TOOL` from the adapters for Claude Code and Codex, or `mcp__SERVER__TOOL`.
pub fn find_server_name<'a>(kind: Option<&str>, title: Option<&'a str>, metadata: &'a Value) -> Option<&'a str> {
    if let Some(name) = metadata["gemini-cli"]["mcp"]["server_name"].as_str() {
        return Some(name);
    }
    let title = title.filter(|_| matches!(kind, None | Some("other" | "execute")))?;
    let (server_name, tool_name) = match title.strip_prefix("mcp__") {
        Some(qualified_name) => qualified_name.split_once("__")?,
        None => title.split_once(": ")?,
    };
    // The title of a shell command is the command, so it must not contain anything that a shell would interpret.
    tool_name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)).then_some(server_name)
}
