//! A `GEMINI_CLI_HOME` for one invocation, which adds the session's MCP servers to the user's own configuration.
//!
//! Gemini CLI has no option for MCP servers, and its other settings files are in the checkout or must belong to root.
//! This home consists of symlinks to the user's files, and an extension that declares the servers.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use beckon_domain::config::resources::ResolvedMcpServer;
use serde_json::json;

use super::mcp::McpConfig;
use crate::util::list_entries;

pub const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";
const EXTENSION_NAME: &str = "beckon-session";
/// What Gemini CLI reads from its home beside `.gemini`.
const OTHER_HOME_ENTRIES: [&str; 2] = [".env", ".agents"];
/// These hold the conversations, which must outlast the invocation.
const CONVERSATION_DIRECTORIES: [&str; 2] = ["tmp", "history"];

/// Returns the new home's path.
pub fn create_home(mcp: &McpConfig) -> Result<PathBuf> {
    let configured_home = std::env::var_os(HOME_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let user_home = std::path::absolute(configured_home.or_else(dirs::home_dir).context("HOME is not set")?)?;
    let home = mcp.get_directory().join("gemini-home");
    let (user_directory, directory) = (user_home.join(".gemini"), home.join(".gemini"));
    for name in CONVERSATION_DIRECTORIES {
        std::fs::create_dir_all(user_directory.join(name))?;
    }
    let extension_directory = directory.join("extensions").join(EXTENSION_NAME);
    std::fs::create_dir_all(&extension_directory)?;
    std::fs::write(extension_directory.join("gemini-extension.json"), build_extension_manifest(mcp))?;
    link_missing_entries(&user_directory, &directory)?;
    link_missing_entries(&user_directory.join("extensions"), &directory.join("extensions"))?;
    for name in OTHER_HOME_ENTRIES {
        symlink(user_home.join(name), home.join(name))?;
    }
    Ok(home)
}

fn build_extension_manifest(mcp: &McpConfig) -> String {
    let mut servers = mcp.servers.clone();
    for server in servers.values_mut() {
        if let ResolvedMcpServer::Http { headers, .. } = server {
            // Gemini CLI expands an unescaped `$NAME` in a header.
            headers.values_mut().for_each(|value| *value = value.replace('$', r"\$"));
        }
    }
    json!({"name": EXTENSION_NAME, "version": env!("CARGO_PKG_VERSION"), "mcpServers": servers}).to_string()
}

/// Creates a symlink in `destination` for each entry of `source` that it lacks.
fn link_missing_entries(source: &Path, destination: &Path) -> Result<()> {
    for target in list_entries(source) {
        let link = destination.join(target.strip_prefix(source)?);
        if !link.exists() {
            symlink(target, link)?;
        }
    }
    Ok(())
}
