//! The process that enters the sandbox and becomes the command: `__enter-sandbox DIRECTORY PROGRAM ARGUMENTS...`.
//!
//! `DIRECTORY` holds the policy, and is hidden from the command.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::policy::Policy;
use crate::git::Confinement;
use crate::helper_process::{ENTER_SANDBOX, SpawnError, append_command, build_command};

const POLICY_FILE: &str = "policy.json";
/// Names the program if `exec` failed, which the exit status cannot distinguish from a failure of the program.
const EXEC_ERROR_FILE: &str = "exec-error";

#[derive(Clone)]
pub struct Launcher {
    directory: PathBuf,
}

impl Launcher {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned() }
    }

    pub fn set_policy(&self, policy: &Policy) -> Result<()> {
        Ok(std::fs::write(self.directory.join(POLICY_FILE), serde_json::to_vec(policy)?)?)
    }

    /// `command` gets only the variables that are set on it.
    pub fn wrap_command(&self, command: &Command) -> Result<Command> {
        let mut launcher = build_command(ENTER_SANDBOX)?;
        append_command(launcher.arg(&self.directory), command);
        Ok(launcher)
    }

    /// Fails if the last command could not be executed.
    pub fn check_exec(&self) -> Result<(), SpawnError> {
        let program = std::fs::read_to_string(self.directory.join(EXEC_ERROR_FILE)).unwrap_or_default();
        if program.is_empty() { Ok(()) } else { Err(SpawnError(program)) }
    }
}

impl Confinement for Launcher {
    fn confine_command(&self, command: Command) -> Result<Command> {
        let has_policy = self.directory.join(POLICY_FILE).exists();
        if has_policy { self.wrap_command(&command) } else { Ok(command) }
    }
}

/// Returns only with an error.
pub fn run(arguments: &[OsString]) -> Result<()> {
    let [directory, program, arguments @ ..] = arguments else { bail!("expected a directory and a program") };
    let directory = Path::new(directory);
    let policy: Policy = serde_json::from_slice(&std::fs::read(directory.join(POLICY_FILE))?)?;
    let mut error_file = File::create(directory.join(EXEC_ERROR_FILE))?;
    let mut command = confine_program(program, &policy, directory).context("cannot enter the sandbox")?;
    let error = command.args(arguments).exec();
    std::io::Write::write_all(&mut error_file, program.as_encoded_bytes())?;
    Err(error).with_context(|| format!("cannot execute {}", program.display()))
}

#[cfg(target_os = "linux")]
fn confine_program(program: &OsString, policy: &Policy, directory: &Path) -> Result<Command> {
    super::linux::enter_sandbox(policy, directory)?;
    Ok(Command::new(program))
}

#[cfg(not(target_os = "linux"))]
fn confine_program(program: &OsString, policy: &Policy, _directory: &Path) -> Result<Command> {
    anyhow::ensure!(cfg!(target_os = "macos"), "there is no sandbox for {}", std::env::consts::OS);
    let mut command = Command::new("/usr/bin/sandbox-exec");
    command.arg("-p").arg(super::seatbelt::build_profile(policy)?).arg(program);
    Ok(command)
}
