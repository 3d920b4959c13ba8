//! The follow-up jobs of a pull request: drafting one from feedback, and applying its result.

use super::{Feedback, PullRequest};
use crate::config::Config;
use crate::config::defaults::{
    ADDRESS_REVIEW_WORKFLOW, FIX_CHECKS_WORKFLOW, RESOLVE_CONFLICTS_WORKFLOW, build_default_workflows,
};
use crate::config::resources::{Guardrails, RepositoryLink, Workflow};
use crate::job::{FollowUpTarget, Job, JobDraft, JobSpec};
use crate::origin::JobOrigin;
use crate::states::{JobState, RunOutcome};
use crate::ticket::Ticket;
use crate::util::text;
use crate::{ValidationError, prompt_template};

/// A follow-up's workflow, with its prompt rendered.
struct FollowUpWorkflow {
    workflow: Workflow,
    instructions: String,
}

impl Feedback {
    /// In the order in which an agent should do them.
    fn list_workflow_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let candidates = [
            self.has_conflict.then_some(RESOLVE_CONFLICTS_WORKFLOW),
            self.reviews.as_ref().map(|_| ADDRESS_REVIEW_WORKFLOW),
            (!self.failed_checks.is_empty()).then_some(FIX_CHECKS_WORKFLOW),
        ];
        candidates.into_iter().flatten()
    }
}

/// The account's workflow called `name`, or the built-in one if that is missing or needs inputs.
fn resolve_workflow(name: &str, ticket: Option<&Ticket>, config: &Config) -> Result<FollowUpWorkflow, ValidationError> {
    let render = |workflow: Workflow| {
        let inputs = workflow.resolve_inputs(&Default::default(), ticket)?;
        let instructions = prompt_template::render_prompt(&workflow.prompt, &inputs)
            .map_err(|problem| ValidationError::new("prompt", problem))?;
        Ok(FollowUpWorkflow { workflow, instructions })
    };
    config.workflows.get(name).and_then(|saved| render(saved.spec.clone()).ok()).map(Ok).unwrap_or_else(|| {
        let built_in = build_default_workflows().into_iter().find(|(candidate, _)| *candidate == name);
        render(built_in.ok_or_else(|| ValidationError::new("workflow", format!("there is no workflow `{name}`")))?.1)
    })
}

impl PullRequest {
    /// One job for all of `feedback`. `owner_spec` has the ticket, origin, workspace and options of the owner, and
    /// `logs` the end of each failed check's log.
    pub fn draft_follow_up(
        &self,
        owner_spec: JobSpec,
        feedback: &Feedback,
        logs: &[String],
        config: &Config,
    ) -> Result<JobDraft, ValidationError> {
        let JobSpec { origin, ticket, hint, effort, workspace, run_step, previous_results, .. } = owner_spec;
        let name = feedback.list_workflow_names().next().unwrap_or(FIX_CHECKS_WORKFLOW);
        let workflow = resolve_workflow(name, ticket.as_ref(), config)?.workflow;
        let rule_guardrails = origin.guardrails.as_deref().cloned().unwrap_or_default();
        let target = FollowUpTarget {
            id: self.id,
            url: self.get_url().to_owned(),
            branch: self.branch.clone(),
            base_branch: self.base_branch.clone(),
            thread_key: self.opening_job.thread_key.clone(),
            ..FollowUpTarget::default()
        };
        let mut spec = JobSpec {
            workflow: name.to_owned(),
            role: workflow.role.clone().or_else(|| self.opening_job.role.clone()),
            inputs: workflow.resolve_inputs(&Default::default(), ticket.as_ref())?,
            // A review profile describes the task of the opening job, so only its threshold is kept.
            guardrails: rule_guardrails.with_defaults(workflow.guardrails).with_defaults(Guardrails {
                confidence: Some(self.opening_job.guardrails.get_confidence_threshold()),
                profile: None,
                ..self.opening_job.guardrails.clone()
            }),
            steps: workflow.steps,
            session: workflow.session,
            origin: JobOrigin { payload: None, ..origin },
            ticket,
            hint,
            effort,
            repositories: vec![self.find_repository_link(config)],
            workspace,
            run_step,
            previous_results,
            prior_cost: self.cost,
            pull_request: Some(Box::new(target)),
            ..JobSpec::default()
        };
        self.add_feedback(&mut spec, feedback, logs, config)?;
        Ok(JobDraft { spec, agents: vec![None] })
    }

    /// Adds `feedback`, and the instructions for it, to the `spec` of a follow-up that no runner has leased.
    pub fn add_feedback(
        &self,
        spec: &mut JobSpec,
        feedback: &Feedback,
        logs: &[String],
        config: &Config,
    ) -> Result<(), ValidationError> {
        for name in feedback.list_workflow_names() {
            let instructions = resolve_workflow(name, spec.ticket.as_ref(), config)?.instructions;
            if !spec.instructions.contains(instructions.trim()) {
                spec.instructions = format!("{}\n\n{}", spec.instructions, instructions.trim()).trim_start().to_owned();
            }
        }
        let target = spec.pull_request.get_or_insert_default();
        target.feedback.push_str(&feedback.format(&self.base_branch, logs));
        for thread in &feedback.threads {
            if !target.threads.contains(thread) {
                target.threads.push(thread.clone());
            }
        }
        target.reviewers.extend(feedback.reviewers.iter().cloned());
        target.needs_summary |= feedback.needs_summary;
        target.needs_commits |= feedback.has_conflict || !feedback.failed_checks.is_empty();
        Ok(())
    }

    /// The workspace's current link to its repository, which has the `setup` command.
    fn find_repository_link(&self, config: &Config) -> RepositoryLink {
        let workspace = self.workspace.as_ref().and_then(|name| config.workspaces.get(name));
        let mut links = workspace.into_iter().flat_map(|saved| &saved.spec.repositories);
        let link = links.find(|link| text::eq_ignore_case(&link.name, &self.repository)).cloned();
        RepositoryLink {
            connection: Some(self.connection.clone()),
            ..link.unwrap_or_else(|| RepositoryLink { name: self.repository.clone(), ..RepositoryLink::default() })
        }
    }

    /// Records that Beckon stops working on it. Returns `reason` for a report, unless it was already reported.
    pub fn stop(&mut self, reason: String) -> Option<String> {
        let is_new = self.stop_reason.as_ref() != Some(&reason);
        self.stop_reason = Some(reason.clone());
        is_new.then_some(reason)
    }

    /// Applies a change of state of one of its follow-up jobs. Returns why a person is needed, for a report.
    pub fn on_follow_up_changed(&mut self, job: &Job) -> Option<String> {
        if !job.state.is_terminal() {
            self.follow_up_job = Some(job.id);
            self.stop_reason = None;
            return None;
        }
        self.follow_up_job.take_if(|id| *id == job.id);
        if job.state == JobState::Succeeded
            && job.spec.pull_request.as_ref().is_some_and(|target| target.needs_replies())
        {
            self.unanswered_comments.clear();
        }
        let problem = describe_follow_up_problem(job).filter(|_| self.is_open())?;
        self.stop(text::to_single_line(&format!("Follow-up job {} ({}) {problem}", job.id, job.spec.workflow), 1500))
    }
}

fn describe_follow_up_problem(job: &Job) -> Option<String> {
    let summary = job.result.as_ref().map_or("", |result| result.summary.as_str());
    let outcome = job.result.as_ref().and_then(|result| result.outcome);
    let needs_commits = job.spec.pull_request.as_ref().is_some_and(|target| target.needs_commits);
    Some(match (job.state, &job.push_error, &job.review) {
        (JobState::Failed, Some(error), _) => format!(
            "could not push its commits, which `beckon jobs retry {}` publishes once the cause is fixed: {error}",
            job.id
        ),
        (JobState::Failed, _, Some(review)) => format!("was not published. {}", review.describe_rejection()),
        (JobState::Succeeded, ..) if outcome == Some(RunOutcome::Escalated) => {
            format!("handed it to a person. {summary}")
        }
        (JobState::Succeeded, ..) if needs_commits && !job.has_published() => format!("changed nothing. {summary}"),
        (JobState::Succeeded, ..) => return None,
        (JobState::Cancelled, ..) if job.is_cancelled_at_spend_cap() => format!("reached a spend cap. {summary}"),
        (JobState::Cancelled, ..) => return None,
        (JobState::Lost, ..) => format!("was lost. {summary}"),
        _ => format!("failed. {summary}"),
    })
}
