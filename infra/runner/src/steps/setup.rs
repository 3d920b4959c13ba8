//! Running each repository's `setup` command in its new worktree.

use std::time::Duration;

use anyhow::{Result, ensure};
use beckon_domain::job::Verdict;

use super::shell::{ShellCommand, run_shell};
use crate::checkout::Checkout;
use crate::drivers::MAX_SUMMARY_BYTES;
use crate::execution::JobExecution;
use crate::util::get_tail;

const SETUP_TIMEOUT: Duration = Duration::from_mins(30);

/// Fails if a command does, except in a follow-up, whose branch may be the cause. Returns those failures as text for
/// the agent's prompt.
pub async fn run_setup(execution: &JobExecution<'_>, checkout: &Checkout<'_>) -> Result<String> {
    let mut failures = String::new();
    for copy in checkout.working_copies.iter().filter(|copy| copy.is_new) {
        let planned = &copy.source.planned;
        let Some(script) = &planned.setup else { continue };
        let command = ShellCommand { script, directory: &copy.git.directory, input: "", timeout: SETUP_TIMEOUT };
        let result = run_shell(execution, checkout, command).await?;
        if result.verdict == Verdict::Failed {
            let output = get_tail(&result.summary, MAX_SUMMARY_BYTES).trim();
            ensure!(execution.plan.is_follow_up, "The `setup` command of {} failed: {output}", planned.name);
            failures += &format!("## Setup of {} (failed)\n{output}\n\n", planned.name);
        }
    }
    Ok(failures)
}
