//! Publishing a job's commits: which job does it, its result, and retrying a failed push.

use super::{InvalidJobTransition, Job, JobResult, JobState, Output, OutputKind, RunStepRef, Verdict};
use crate::Time;
use crate::code_host::PullRequestDescription;
use crate::config::Config;
use crate::states::RunOutcome;
use crate::util::text;

const MAX_PUSH_ERROR_BYTES: usize = 1000;

fn find_proposal(result: &JobResult) -> Option<&Output> {
    result.outputs.iter().find(|output| output.kind == OutputKind::PullRequest)
}

impl Job {
    /// The pull request that it proposes.
    pub fn get_proposal(&self) -> Option<&Output> {
        self.result.as_ref().and_then(find_proposal)
    }

    /// Whether this job would publish the pull request in `result`. A step does so only if it ends its run, as the last
    /// step or by handing the work to a person, and no earlier step has proposed one.
    pub(super) fn proposes_commits(&self, result: &JobResult) -> bool {
        let is_publishing_step = |step: &RunStepRef| match result.outcome {
            _ if self.spec.pull_request.is_some() => true,
            _ if step.follows_proposal => false,
            Some(outcome) => outcome == RunOutcome::Escalated,
            None => step.step == step.step_count,
        };
        find_proposal(result).is_some() && self.spec.run_step.as_ref().is_none_or(is_publishing_step)
    }

    pub fn publishes_commits(&self) -> bool {
        self.result.as_ref().is_some_and(|result| self.proposes_commits(result))
    }

    /// Whether it works on a change that goes into a pull request, so that only the merge may close its ticket.
    pub fn has_unmerged_change(&self) -> bool {
        let has_run_commits = self.spec.run_step.is_some() && self.observed.commits.is_some();
        has_run_commits || self.spec.pull_request.is_some() || self.get_proposal().is_some() || self.has_empty_proposal
    }

    /// Whether its commits have been pushed.
    pub fn has_published(&self) -> bool {
        self.state == JobState::Succeeded && self.is_approved() && self.publishes_commits()
    }

    /// Removes a pull request that has no commits from `result`, and adds one for the commits of a follow-up.
    pub(super) fn align_proposal_with_commits(&mut self, result: &mut JobResult) {
        let is_follow_up = self.spec.pull_request.is_some();
        if self.observed.commits.is_none() {
            let removed_count = result.outputs.extract_if(.., |output| output.kind == OutputKind::PullRequest).count();
            if removed_count > 0 && !is_follow_up {
                self.has_empty_proposal = true;
                result.findings.push("No pull request was opened, since there are no commits.".to_owned());
            }
        } else if is_follow_up && find_proposal(result).is_none() {
            result.outputs.push(Output::new_pull_request("Push to the pull request", ""));
        }
    }

    pub(super) fn queue_for_publishing(&mut self) {
        self.state = JobState::Queued;
        self.agent = None;
        self.reserved_for = None;
        self.token_hash = None;
    }

    /// Records the result of the lease that pushed its commits.
    pub(super) fn record_publish_result(&mut self, publish_result: JobResult, now: Time) {
        let summary = text::to_single_line(&publish_result.summary, MAX_PUSH_ERROR_BYTES);
        if publish_result.verdict != Verdict::Succeeded {
            self.push_error = Some(summary);
            return self.finish(JobState::Failed, now);
        }
        if let Some(result) = &mut self.result {
            result.pull_requests.extend(publish_result.pull_requests);
        }
        self.branch_note = Some(summary).filter(|summary| !summary.is_empty());
        self.finish(JobState::Succeeded, now);
    }

    /// Queues a job whose push has failed for publishing again, with its repositories as `config` has them now.
    pub fn retry_push(&mut self, config: &Config) -> Result<(), InvalidJobTransition> {
        self.push_error.take().ok_or(InvalidJobTransition::NoFailedPush(self.state))?;
        self.finished_at = None;
        self.queue_for_publishing();
        self.refresh_repositories(config);
        Ok(())
    }

    fn refresh_repositories(&mut self, config: &Config) {
        let spec = &mut self.spec;
        let named_workspace =
            spec.workspace.as_ref().and_then(|name| config.workspaces.get(name)).map(|saved| &**saved);
        let workspace =
            named_workspace.or_else(|| config.resolve_workspace(spec.origin.rule.as_deref(), spec.ticket.as_ref()));
        let Some(workspace) = workspace.filter(|_| spec.pull_request.is_none()) else { return };
        spec.workspace = Some(workspace.name.clone());
        let mut is_any_current = false;
        for link in &mut spec.repositories {
            if let Some(current) =
                workspace.spec.repositories.iter().find(|current| text::eq_ignore_case(&current.name, &link.name))
            {
                link.clone_from(current);
                is_any_current = true;
            }
        }
        // The only repository was renamed or replaced, or the workspace had none.
        let selected = workspace.spec.select_repositories(spec.ticket.as_ref());
        if !is_any_current && spec.repositories.len() <= 1 && selected.len() == 1 {
            spec.repositories = selected;
            if let Some(commits) = &mut self.observed.commits {
                commits.repository = None;
            }
        }
    }

    /// The description of the pull request in `proposal`.
    pub fn describe_pull_request(&self, proposal: &Output, details_link: String) -> PullRequestDescription {
        let ticket = self.spec.ticket.as_ref();
        let verification = self.spec.guardrails.get_verify_command().map(|command| {
            let subject = if command == "true" { "The repository's tests" } else { command };
            let outcome = if self.observed.verified == Some(true) { "passed" } else { "did not pass" };
            format!("{subject}: {outcome} when Beckon verified the change")
        });
        let result = self.result.as_ref();
        let body = proposal.body.as_ref().filter(|body| !body.trim().is_empty());
        PullRequestDescription {
            ticket_key: ticket.map(|ticket| ticket.key.clone()),
            ticket_url: ticket.map(|ticket| ticket.url.clone()).filter(|url| !url.is_empty()),
            cause: proposal.cause.clone(),
            change: body.or(result.map(|result| &result.summary)).cloned().unwrap_or_default(),
            checks: proposal.checks.iter().cloned().chain(verification).collect(),
            findings: result.map(|result| result.findings.clone()).unwrap_or_default(),
            cost: Some(self.get_cumulative_cost()).filter(|cost| *cost > 0.0),
            details_link,
        }
    }
}
