//! Running a workflow's steps in order. Each receives the previous step's output, and an agent receives all outputs.

mod api_call;
mod paths;
pub mod script;
mod setup;
mod shell;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_domain::config::resources::WorkflowStep;
use beckon_domain::job::{JobResult, Verdict};
use beckon_domain::util::config_values::Scalar;
use beckon_domain::util::text;
use beckon_domain::util::time::MINUTE;

pub use self::setup::run_setup;
use self::shell::{MAX_OUTPUT_BYTES, ShellCommand};
use crate::checkout::Checkout;
use crate::drivers::{self, MAX_SUMMARY_BYTES};
use crate::execution::JobExecution;
use crate::git::Repository;
use crate::util::get_tail;

/// How much of each step's output is added to an agent's prompt.
const MAX_PROMPT_OUTPUT_BYTES: usize = 256 * 1024;

/// `setup_output` precedes the output of the steps in an agent's prompt.
pub async fn run_steps(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    setup_output: String,
) -> Result<JobResult> {
    let steps = &execution.plan.steps;
    if steps.is_empty() {
        return drivers::run_agent(execution, checkout, &setup_output).await;
    }
    let mut job_result = JobResult::new(Verdict::Succeeded, "");
    let mut all_outputs = setup_output;
    let mut previous_output = String::new();
    let mut has_agent_run = false;
    for (index, step) in steps.iter().enumerate() {
        let step_number = index + 1;
        execution.check_not_stopped()?;
        execution.transcript.append(&format!("Step {step_number}"));
        // An agent that cannot be run fails the attempt. Any other error fails only its step.
        let result = if step.agent {
            Ok(drivers::run_agent(execution, checkout, &all_outputs).await?)
        } else {
            run_step(execution, checkout, step, &previous_output).await
        };
        let result = match result {
            Ok(result) => {
                let forwarded = forward_output(execution, checkout, step, steps.get(index + 1), &result.summary).await;
                forwarded.map(|()| result)
            }
            Err(error) => Err(error),
        };
        let mut result = result.unwrap_or_else(|error| JobResult::new(Verdict::Failed, format!("{error:#}")));
        previous_output.clone_from(&result.summary);
        let prompt_output = get_tail(&previous_output, MAX_PROMPT_OUTPUT_BYTES);
        all_outputs += &format!("## Step {step_number} ({})\n{prompt_output}\n\n", result.verdict);

        let has_failed = result.verdict == Verdict::Failed;
        let ends_job =
            result.verdict == Verdict::NeedsInput || result.outcome.is_some() || (has_failed && !step.may_fail);
        let output_tail = get_tail(&previous_output, MAX_SUMMARY_BYTES).trim();
        if has_failed {
            result.summary = format!("Step {step_number} failed: {output_tail}");
        } else if !step.agent {
            result.summary = output_tail.to_owned();
        }
        if has_failed && !ends_job {
            // The job may still succeed, and would then publish the outputs of the failed step.
            result.outputs.clear();
        }
        if !step.agent {
            // Without a model the confidence is 1. A later step can lower it, and never raise it.
            let previous_confidence = job_result.confidence.or((!has_agent_run).then_some(1.0));
            result.confidence = previous_confidence.map(|previous| previous.min(result.confidence.unwrap_or(1.0)));
            // An agent's summary is more informative than the output of the steps after it.
            if has_agent_run && !ends_job {
                result.summary = std::mem::take(&mut job_result.summary);
            }
        }
        has_agent_run |= step.agent;
        job_result = merge_results(job_result, result);
        if ends_job {
            return Ok(job_result.normalize()?);
        }
    }
    Ok(JobResult { verdict: Verdict::Succeeded, ..job_result }.normalize()?)
}

/// Checks that `output` is complete if it is saved or read by `next_step`, and writes it to the step's `save` file.
async fn forward_output(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    step: &WorkflowStep,
    next_step: Option<&WorkflowStep>,
    output: &str,
) -> Result<()> {
    let is_read = next_step.is_some_and(|next| next.run.is_some() || next.script.is_some());
    ensure!(
        output.len() <= MAX_OUTPUT_BYTES || (step.save.is_none() && !is_read),
        "its output is over 16 MiB, which is too much to save or pass on; have the command write to a file"
    );
    match &step.save {
        Some(file) => paths::save_output(execution, checkout, file, output).await,
        None => Ok(()),
    }
}

/// Concatenates the lists of both results, and takes the other fields from `later`.
fn merge_results(earlier: JobResult, later: JobResult) -> JobResult {
    JobResult {
        findings: [earlier.findings, later.findings].concat(),
        files: [earlier.files, later.files].concat(),
        outputs: [earlier.outputs, later.outputs].concat(),
        pull_requests: [earlier.pull_requests, later.pull_requests].concat(),
        replies: [earlier.replies, later.replies].concat(),
        next: later.next.or(earlier.next),
        ..later
    }
}

/// Runs any step but an agent's.
async fn run_step(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    step: &WorkflowStep,
    previous_output: &str,
) -> Result<JobResult> {
    let default_timeout = if step.test.is_some() { 30 * MINUTE } else { 5 * MINUTE };
    let timeout = step.timeout.as_ref().map_or(default_timeout, |timeout| timeout.as_duration());
    if let Some(command) = step.run.as_ref().or(step.test.as_ref().map(|test| &test.0)) {
        let directory =
            paths::resolve_allowed_path(execution, checkout, step.working_directory.as_deref().unwrap_or("."))?;
        let script = if step.test.is_some() { shell::resolve_test_command(command, &directory)? } else { command };
        let command = ShellCommand { script, directory: &directory, input: previous_output, timeout };
        return shell::run_shell(execution, checkout, command).await;
    }
    if let Some(source) = &step.script {
        return script::run_script(execution, source, &step.hosts, previous_output, timeout).await;
    }
    if let Some(proposal) = step.build_proposal(previous_output) {
        return Ok(JobResult { outputs: vec![proposal?], ..JobResult::new(Verdict::Succeeded, previous_output) });
    }
    let operation = async {
        if let Some(name) = &step.worktree {
            create_worktree(execution, checkout, name).await
        } else if let Some(branch) = &step.conflicts {
            check_conflicts(execution, checkout, branch).await
        } else {
            let call = step.call.context("the step has none of run, test, worktree, conflicts, call and script")?;
            Ok(api_call::call_api(&execution.job_client, call, &step.with.clone().into()).await?.to_string())
        }
    };
    let output = execution.run_step_with_timeout(timeout, operation).await?;
    execution.transcript.append(&output);
    Ok(JobResult::new(Verdict::Succeeded, output))
}

/// Runs the guardrails' `verify` command as a test step in `directory`. Returns whether it passed.
pub async fn run_verification(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    command: &str,
    directory: &Path,
) -> bool {
    let working_directory = Some(directory.to_string_lossy().into_owned());
    let step = WorkflowStep { test: Some(Scalar(command.to_owned())), working_directory, ..WorkflowStep::default() };
    match run_step(execution, checkout, &step, "").await {
        Ok(result) => result.verdict == Verdict::Succeeded,
        Err(error) => {
            execution.transcript.append(&format!("{error:#}"));
            false
        }
    }
}

/// Creates a worktree that outlives the job, on a new branch that starts with `name`. Returns its path.
async fn create_worktree(execution: &JobExecution<'_>, checkout: &Checkout<'_>, name: &str) -> Result<String> {
    let branch = format!("{name}-{}", execution.job.id);
    let path = execution.host.runner.data_directory.join("kept").join(&branch);
    let path_text = path.to_string_lossy().into_owned();
    let git = checkout.require_first_repository()?.git.unconfined();
    git.run(&["worktree", "add", "--quiet", "-b", &branch, &path_text]).await?;
    execution.access.borrow_mut().repositories.push(Repository::open_worktree(&path)?);
    Ok(path_text)
}

async fn check_conflicts(execution: &JobExecution<'_>, checkout: &Checkout<'_>, branch: &str) -> Result<String> {
    let copy = checkout.require_first_repository()?;
    let git = &copy.git;
    let mut head = git.resolve_commit("HEAD").await?;
    if checkout.has_worktrees() {
        let tree = git.snapshot_working_tree(&execution.get_temporary_index_file()).await?;
        head = git.create_temporary_commit(&tree, Some(&head)).await?;
    }
    let paths = git.merge_commits(&head, &copy.fetch_branch_head(execution, branch).await?).await?.conflicted_paths;
    ensure!(paths.is_empty(), "It conflicts with {branch} in: {}", text::format_list(&paths));
    Ok(format!("It merges cleanly with {branch}."))
}
