//! The allowlist of environment variables that agents and steps inherit, and the values to mask in transcripts.

use std::ffi::OsString;

use anyhow::{Result, ensure};

use crate::config::Runner;

/// A name that ends in `_` is a prefix.
const DEFAULT_VARIABLES: [&str; 26] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TZ",
    "TMPDIR",
    "LANG",
    "LC_",
    "XDG_",
    "SSL_CERT_",
    "NODE_EXTRA_CA_CERTS",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "JAVA_HOME",
    "GOPATH",
    "GOROOT",
    "PYENV_ROOT",
    "VIRTUAL_ENV",
];
const BECKON_CREDENTIAL_VARIABLES: [&str; 3] = ["BECKON_TOKEN", "BECKON_ADMIN_TOKEN", "BECKON_SMTP_URL"];
/// A variable whose name contains one of these holds a secret.
const SECRET_NAME_PARTS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL"];
/// A value that `--env` passes is treated as a secret from this length.
const MIN_PASSED_SECRET_BYTES: usize = 16;

pub type Variables = Vec<(OsString, OsString)>;

/// Validates `--env` and `--mcp-env`, and prevents other processes of the same user from reading the runner's
/// environment and memory.
pub fn protect_environment(runner: &Runner) -> Result<()> {
    for (option, names) in [("--env", &runner.passed_variables), ("--mcp-env", &runner.mcp_variables)] {
        for name in names {
            let is_credential = BECKON_CREDENTIAL_VARIABLES.contains(&name.as_str());
            ensure!(!is_credential, "{option} {name}: an agent never gets Beckon's own credentials");
            ensure!(std::env::var_os(name).is_some(), "{option} {name}: it is not set; give only a variable's name");
        }
    }
    for (name, value) in list_mcp_variables(runner) {
        ensure!(!value.contains(runner.client.get_token()), "--mcp-env {name}: it contains the runner's own token");
    }
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// `driver_variables` are the further names and prefixes that an agent's own program inherits.
pub fn list_inherited_variables(runner: &Runner, driver_variables: &[&str]) -> Variables {
    let matches_pattern =
        |name: &str, pattern: &str| if pattern.ends_with('_') { name.starts_with(pattern) } else { name == pattern };
    let is_allowed = |name: &str| {
        DEFAULT_VARIABLES.iter().chain(driver_variables).any(|pattern| matches_pattern(name, pattern))
            || runner.passed_variables.iter().any(|passed| passed == name)
    };
    let contains_token = |value: &OsString| value.to_string_lossy().contains(runner.client.get_token());
    std::env::vars_os()
        .filter(|(name, value)| name.to_str().is_some_and(is_allowed) && !contains_token(value))
        .collect()
}

/// The variables that `--mcp-env` names.
pub fn list_mcp_variables(runner: &Runner) -> impl Iterator<Item = (String, String)> {
    runner.mcp_variables.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
}

/// The values that a transcript must not show, whether or not the agent inherits them.
pub fn list_secret_values(runner: &Runner) -> impl Iterator<Item = String> {
    let is_secret = |(name, value): &(String, String)| {
        SECRET_NAME_PARTS.iter().any(|part| name.to_uppercase().contains(part))
            || runner.mcp_variables.contains(name)
            || (runner.passed_variables.contains(name) && value.len() >= MIN_PASSED_SECRET_BYTES)
    };
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    variables.filter(is_secret).flat_map(|(_, value)| {
        // An MCP configuration, and a tool's result in an agent's events, are JSON.
        let json = serde_json::json!(value).to_string();
        let escaped = Some(json[1..json.len() - 1].to_owned()).filter(|escaped| *escaped != value);
        std::iter::once(value).chain(escaped)
    })
}
