//! Starting the runner's helper processes, which are its own executable with a hidden first argument.

use std::path::PathBuf;
use std::process::Command;

pub const SUPERVISE: &str = "__supervise";
pub const ENTER_SANDBOX: &str = "__enter-sandbox";
pub const EVALUATE_SCRIPT: &str = "__evaluate-script";

/// A helper process could not execute the program with this name.
#[derive(Debug, thiserror::Error)]
#[error("cannot run `{0}`; if it is a script, check its #! line and line endings")]
pub struct SpawnError(pub String);

/// On Linux the helper is the running build even after an upgrade or an agent has replaced the file.
pub fn build_command(subcommand: &str) -> std::io::Result<Command> {
    let executable = if cfg!(target_os = "linux") { PathBuf::from("/proc/self/exe") } else { std::env::current_exe()? };
    let mut command = Command::new(executable);
    command.arg(subcommand).env_clear();
    Ok(command)
}

/// Appends the program and arguments of `inner` to `outer`, which also gets its variables and working directory.
pub fn append_command(outer: &mut Command, inner: &Command) {
    outer.arg(inner.get_program()).args(inner.get_args());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(directory) = inner.get_current_dir() {
        outer.current_dir(directory);
    }
}
