//! The `run` and `test` steps, which execute a shell command.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use beckon_domain::job::JobResult;

use crate::checkout::Checkout;
use crate::drivers::result_from_output;
use crate::execution::JobExecution;
use crate::process::{self, Invocation, OutputTail, Timeouts};

/// The largest output that a step can save or pass to the next step.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// The test command of a repository that has the file, in order of precedence.
const DEFAULT_TEST_COMMANDS: [(&str, &str); 7] = [
    ("Cargo.toml", "cargo test"),
    ("package.json", "npm test"),
    ("go.mod", "go test ./..."),
    ("pyproject.toml", "python3 -m pytest"),
    ("pom.xml", "mvn --batch-mode test"),
    ("gradlew", "./gradlew test"),
    ("Makefile", "make test"),
];

pub struct ShellCommand<'a> {
    /// Written by an admin. Untrusted text reaches it only on stdin and in its environment.
    pub script: &'a str,
    pub directory: &'a Path,
    pub input: &'a str,
    pub timeout: Duration,
}

/// Resolves `test: true` to the default command of the project in `directory`.
pub fn resolve_test_command<'a>(command: &'a str, directory: &Path) -> Result<&'a str> {
    if command != "true" {
        return Ok(command);
    }
    let detected = DEFAULT_TEST_COMMANDS.iter().find(|(file, _)| directory.join(file).exists());
    detected
        .map(|(_, command)| *command)
        .context("the repository's test command is not known; give it in place of `true`")
}

pub async fn run_shell(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    ShellCommand { script, directory, input, timeout }: ShellCommand<'_>,
) -> Result<JobResult> {
    let mut command = execution.build_command("/bin/sh", &checkout.variables, directory, &[]);
    command.args(["-c", script]);
    execution.transcript.append(&format!("$ {script}"));
    // More than the limit is kept, so that truncated output can be recognised by its length.
    let mut tail = OutputTail::new(MAX_OUTPUT_BYTES + 1024);
    let timeouts = Timeouts { total: Some(timeout), idle: None };
    let invocation = Invocation { command, input, timeouts, allows_nested_sandbox: false };
    // Flattened to text, because a `SpawnError` would stop the runner.
    let failure = process::run_command(execution, invocation, &mut tail).await.map_err(|error| anyhow!("{error:#}"))?;
    Ok(result_from_output(&tail.text, failure))
}
