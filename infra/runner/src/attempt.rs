//! One attempt of a job: its checkout, its steps, their verification, and the final report with its commits.

use anyhow::{Context, Result, ensure};
use beckon_api_types::runner::{Completion, Progress};
use beckon_domain::job::{Commits, JobResult, RunnerObservations, Verdict};
use beckon_domain::util::text;

use crate::checkout::{Checkout, WorkingCopy, WorktreeDisposal};
use crate::commits::{self, CommitBundle, CommittedWork, UnpublishableWork, UnresolvedConflict};
use crate::execution::{JobExecution, STOPPED_MESSAGE};
use crate::outbox::{self, CommitPart, FinalReport, OutboxEntry};
use crate::{publish, steps};

const UNCOMMITTED_CHANGES_FINDING: &str =
    "It left uncommitted changes in the runner's working directory, which the guardrails cannot check.";
const KEPT_LOCATION: &str = "`kept` under the runner's --data";

/// An attempt whose steps have ended.
struct FinishedWork {
    result: JobResult,
    /// `None` if its commits could not be bundled.
    bundle: Option<CommitBundle>,
    disposal: WorktreeDisposal,
}

/// Runs the attempt, and returns its stored report.
pub async fn run_attempt(execution: &JobExecution<'_>) -> Result<OutboxEntry> {
    if let Some(branch) = &execution.plan.publish {
        let result = execution.run_unless_stopped(publish::publish_commits(execution, branch)).await?;
        let report = build_completion(execution, result, RunnerObservations::default());
        return Ok(store_report(execution, report, Vec::new()).await);
    }
    let mut checkout =
        execution.run_unless_stopped(Checkout::open(execution)).await.context("cannot create the job's checkout")?;
    let setup_output = match prepare_checkout(execution, &mut checkout).await {
        Ok(setup_output) => setup_output,
        Err(error) => {
            close_checkout(execution, checkout, WorktreeDisposal::Remove).await;
            return Err(error);
        }
    };
    let steps_result = steps::run_steps(execution, &checkout, setup_output).await;
    execution.are_steps_finished.set(true);
    // Even after a failure, the work is committed to a branch before its worktree is removed.
    let committed = commits::commit_checkout(execution, &checkout).await;
    ensure!(!execution.is_interrupted(), STOPPED_MESSAGE);
    let FinishedWork { result, bundle, disposal } = match committed {
        Ok(committed) => collect_work(execution, &checkout, steps_result?, committed).await,
        Err(error) => {
            let result = outbox::mark_commits_unsaved(steps_result?, &format!("{error:#}"));
            FinishedWork { result, bundle: None, disposal: WorktreeDisposal::Preserve }
        }
    };
    let entry = store_and_verify(execution, &checkout, result, bundle).await;
    close_checkout(execution, checkout, disposal).await;
    Ok(entry)
}

/// Returns the output of the setup that the agent needs to see.
async fn prepare_checkout(execution: &JobExecution<'_>, checkout: &mut Checkout<'_>) -> Result<String> {
    let setup_output = steps::run_setup(execution, checkout).await?;
    checkout.capture_initial_state(execution).await.context("cannot read the job's checkout")?;
    Ok(setup_output)
}

async fn close_checkout(execution: &JobExecution<'_>, checkout: Checkout<'_>, disposal: WorktreeDisposal) {
    if let Err(error) = checkout.close(execution, disposal).await {
        tracing::warn!("job {}: a worktree was not removed: {error:#}", execution.job.id);
    }
}

async fn collect_work(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    mut result: JobResult,
    committed: Vec<CommittedWork<'_>>,
) -> FinishedWork {
    let plan = &execution.plan;
    let unpublishable = commits::list_unpublishable_work(checkout, &committed);
    let mut is_reusable = unpublishable.edited_submodules.is_empty() && unpublishable.other_paths.is_empty();
    report_unpublishable_work(&mut result, &unpublishable);
    if !result.outputs.is_empty() && checkout.has_new_uncommitted_changes().await {
        result.findings.push(UNCOMMITTED_CHANGES_FINDING.to_owned());
        result.confidence = None;
    }
    let bundle = match commits::bundle_commits(execution, committed).await {
        Ok(bundle) => Some(bundle),
        // The question may be about the conflict. The next attempt starts where this one did.
        Err(error) if result.verdict == Verdict::NeedsInput && error.is::<UnresolvedConflict>() => {
            is_reusable = false;
            Some(CommitBundle { commits: plan.list_commits().cloned().collect(), parts: Vec::new() })
        }
        Err(error) => {
            let reason = format!("{error:#}; they are on the runner, on branch {}", plan.branch);
            result = outbox::mark_commits_unsaved(result, &reason);
            None
        }
    };
    let is_continued =
        result.verdict == Verdict::NeedsInput || (plan.keep_worktree && result.verdict == Verdict::Succeeded);
    let disposal = if is_reusable && is_continued { WorktreeDisposal::Reuse } else { WorktreeDisposal::Remove };
    FinishedWork { result, bundle, disposal }
}

fn report_unpublishable_work(result: &mut JobResult, work: &UnpublishableWork) {
    if !work.other_paths.is_empty() {
        let paths = text::format_list(&work.other_paths);
        result
            .findings
            .push(format!("Its work in {paths} is outside the repository, and was moved to {KEPT_LOCATION}."));
        result.confidence = None;
    }
    if !work.edited_submodules.is_empty() {
        let paths = text::format_list(&work.edited_submodules);
        result.summary += &format!(
            "\n\nIt changed the submodule {paths}, which Beckon cannot publish. The changes were moved to \
             {KEPT_LOCATION}. To change that repository, add it to the workspace."
        );
        if result.verdict == Verdict::Succeeded {
            result.verdict = Verdict::Failed;
        }
    }
}

/// The report is stored before `verify` runs, so that a runner that crashes during it leaves a result for review.
async fn store_and_verify(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    result: JobResult,
    bundle: Option<CommitBundle>,
) -> OutboxEntry {
    let plan = &execution.plan;
    // An in-place job sees only the commits that were made in its directory.
    let could_revert =
        bundle.is_some() && checkout.has_worktrees() && (plan.commits.is_some() || execution.job.observed.reverted);
    let CommitBundle { commits, parts } = bundle.unwrap_or_default();
    let has_proposal = !result.outputs.is_empty() || (plan.verifies_commits && !commits.is_empty());
    let verify_command = plan.verify.as_ref().filter(|_| result.verdict == Verdict::Succeeded && has_proposal);
    let observed = RunnerObservations {
        commits: commits.first().cloned(),
        other_commits: commits.iter().skip(1).cloned().collect(),
        reverted: could_revert && commits.is_empty(),
        verified: verify_command.map(|_| false),
        ..RunnerObservations::default()
    };
    let report = build_completion(execution, result.clone(), observed.clone());
    let mut entry = store_report(execution, report, parts).await;
    if let Some(command) = verify_command
        && verify_changed_repositories(execution, checkout, command, &commits).await
    {
        let observed = RunnerObservations { verified: Some(true), ..observed };
        entry.replace_report(build_completion(execution, result, observed)).await;
    }
    entry
}

/// With no commits, `command` runs once, where the steps did.
async fn verify_changed_repositories(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    command: &str,
    commits: &[Commits],
) -> bool {
    if commits.is_empty() || checkout.working_copies.len() <= 1 {
        return steps::run_verification(execution, checkout, command, checkout.get_step_directory()).await;
    }
    let is_changed = |copy: &&WorkingCopy| {
        let name = &copy.source.planned.name;
        let first_name = &checkout.working_copies[0].source.planned.name;
        commits.iter().any(|commits| text::eq_ignore_case(commits.repository.as_ref().unwrap_or(first_name), name))
    };
    for copy in checkout.working_copies.iter().filter(is_changed) {
        if !steps::run_verification(execution, checkout, command, &copy.git.directory).await {
            return false;
        }
    }
    true
}

/// The report for an error of [`run_attempt`]: a release if the attempt was interrupted, otherwise a failed result.
pub async fn report_error(execution: &JobExecution<'_>, error: &anyhow::Error) -> OutboxEntry {
    let report = match execution.get_interruption_reason() {
        Some(reason) => {
            tracing::warn!("job {} was stopped: {reason}", execution.job.id);
            execution.transcript.append(&format!("Stopped: {reason}"));
            FinalReport::Release(execution.get_progress())
        }
        None => {
            let result = JobResult::new(Verdict::Failed, format!("{error:#}"));
            build_completion(execution, result, RunnerObservations::default())
        }
    };
    store_report(execution, report, Vec::new()).await
}

fn build_completion(execution: &JobExecution<'_>, result: JobResult, observed: RunnerObservations) -> FinalReport {
    let Progress { epoch, cost, usage, .. } = execution.get_progress();
    let observed = RunnerObservations { reached_max_cost: execution.reached_max_cost.get(), ..observed };
    let result = execution.transcript.mask_result(JobResult { cost, usage, ..result });
    FinalReport::Complete(Box::new(Completion { epoch, result, observed }))
}

async fn store_report(execution: &JobExecution<'_>, report: FinalReport, parts: Vec<CommitPart>) -> OutboxEntry {
    OutboxEntry::create(execution.host.runner, &execution.job, report, parts).await
}
