//! Isolates the demo from the user's git configuration and proxies, which the runner reads from its own environment.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

const NO_SYSTEM_CONFIG: &str = "GIT_CONFIG_NOSYSTEM";

/// Returns only if the environment is already isolated. Otherwise the process executes itself again with one that is,
/// because a process with several threads cannot safely change its own.
pub fn isolate_environment() -> Result<()> {
    let user_variables = Vec::from_iter(std::env::vars_os().map(|(name, _)| name).filter(is_user_setting));
    if user_variables.is_empty() && std::env::var_os(NO_SYSTEM_CONFIG).is_some_and(|value| value == "1") {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe().context("cannot find the path of this executable")?);
    command.args(std::env::args_os().skip(1)).env(NO_SYSTEM_CONFIG, "1");
    for name in user_variables {
        command.env_remove(name);
    }
    Err(command.exec()).context("cannot restart the demo with an isolated environment")
}

/// Git finds the user's configuration, ignore and attribute files only through `HOME` and `XDG_CONFIG_HOME`.
fn is_user_setting(name: &OsString) -> bool {
    let name = name.to_string_lossy();
    matches!(&*name, "HOME" | "XDG_CONFIG_HOME")
        || (name.starts_with("GIT_") && name != NO_SYSTEM_CONFIG)
        || name.to_ascii_uppercase().ends_with("_PROXY")
}
