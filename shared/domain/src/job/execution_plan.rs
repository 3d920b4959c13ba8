//! The execution plan: everything that a runner needs beside the prompt.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Commits, Job, PlannedRepository, find_latest_commits};
use crate::config::Config;
use crate::config::resources::{ConversationMode, Price, Saved, SessionOptions, WorkflowStep};
use crate::providers::Connection;
use crate::ticket::{Code, Ticket};
use crate::util::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ExecutionPlan {
    pub session: SessionOptions,
    /// If empty, the agent is run on the prompt.
    pub steps: Vec<WorkflowStep>,
    pub verify: Option<String>,
    /// `verify` runs if there are commits, even if the result has no `outputs`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub verifies_commits: bool,
    /// The price of the session's model, for an agent that reports only tokens.
    pub price: Option<Price>,
    /// The price of each model, for streamed usage that names another model than the session's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prices: BTreeMap<String, Price>,
    /// Whether `POST …/checkout` returns a repository.
    pub has_repository: bool,
    /// With `has_repository`, the repositories to check out. Otherwise those that the runner's own may be a clone of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<PlannedRepository>,
    /// The ref to start from in the first repository. If null, the base branch.
    pub start: Option<String>,
    /// Without `has_repository`, the job starts from the commit that the runner's own clone has checked out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub starts_from_head: bool,
    /// The commits of earlier steps and attempts. This attempt starts from their head.
    pub commits: Option<Commits>,
    /// The same, for further repositories.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_commits: Vec<Commits>,
    /// Its commits go to the branch of an existing pull request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub updates_pull_request: bool,
    /// It is a follow-up on one of Beckon's pull requests.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_follow_up: bool,
    /// The local branch of its commits. They are pushed under this name, unless they go to a pull request's branch.
    pub branch: String,
    /// The key of its worktree and of its agent's conversation.
    pub thread: String,
    pub resume: bool,
    /// A later step will reuse the worktree.
    #[serde(rename = "goes_on")]
    pub keep_worktree: bool,
    /// If set, no agent runs: `commits` are pushed to this branch, and the pull request is opened.
    pub publish: Option<String>,
}

impl ExecutionPlan {
    /// The commits of each changed repository.
    pub fn list_commits(&self) -> impl Iterator<Item = &Commits> {
        self.commits.iter().chain(&self.other_commits)
    }
}

/// The repository that a job works in.
pub struct JobRepository<'a> {
    pub connection: &'a Saved<Connection>,
    pub name: &'a str,
    /// The branch that its pull request targets. `None` selects the repository's default branch.
    pub base_branch: Option<&'a str>,
}

impl Job {
    /// The pull request that the job works on, unless it is from a fork.
    pub fn get_pull_request(&self) -> Option<&Code> {
        self.spec.ticket.as_ref()?.code.as_ref().filter(|code| code.is_pull_request() && !code.fork)
    }

    /// The job's repository called `name`, or else its first. `None` if that has no code host connection.
    pub fn find_repository<'a>(&'a self, config: &'a Config, name: Option<&str>) -> Option<JobRepository<'a>> {
        let is_requested = |candidate: &str| name.is_none_or(|name| text::eq_ignore_case(name, candidate));
        let ticket = self.spec.ticket.as_ref().filter(|ticket| ticket.source.is_code_host());
        let link = self.spec.repositories.iter().find(|link| is_requested(&link.name));
        let (connection_name, name) = match (ticket, link) {
            (Some(ticket), Some(link)) if link.contains_ticket(ticket) => {
                (&ticket.connection, &ticket.project.as_ref()?.name)
            }
            (_, Some(link)) => (&link.connection, &link.name),
            (ticket, None) => {
                (&ticket?.connection, &ticket?.project.as_ref().filter(|project| is_requested(&project.name))?.name)
            }
        };
        let connection = config.find_code_host(connection_name.as_ref())?;
        let follow_up_base = self.spec.pull_request.as_ref().map(|target| target.base_branch.as_str());
        let ticket_base = ticket
            .and_then(|ticket| ticket.code.as_ref())
            .map(|code| if code.is_pull_request() { code.base_branch.as_str() } else { code.branch.as_str() });
        let base_branch =
            follow_up_base.or(ticket_base.filter(|branch| !branch.is_empty())).or_else(|| link?.get_base_branch());
        Some(JobRepository { connection, name, base_branch })
    }

    /// The branch that its commits are published on, in each repository.
    pub fn get_publish_branch(&self) -> String {
        match &self.spec.pull_request {
            Some(target) => target.branch.clone(),
            None => self.get_pull_request().map_or_else(|| self.get_work_branch(), |code| code.branch.clone()),
        }
    }

    /// The key of its worktree and of its agent's conversation.
    pub fn get_thread_key(&self, config: &Config) -> String {
        match &self.spec.pull_request {
            Some(target) => target.thread_key.clone(),
            None => {
                let repository_name = self.find_repository(config, None).map(|repository| repository.name);
                self.format_thread_key(&self.resolve_session(config), repository_name)
            }
        }
    }

    fn get_work_branch(&self) -> String {
        let title = self.spec.ticket.as_ref().map_or(&self.spec.workflow, |ticket| &ticket.key);
        let slug: String = title.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        match &self.spec.run_step {
            Some(run_step) => format!("beckon/{slug}-run{}", run_step.run),
            None => format!("beckon/{slug}-job{}", self.id),
        }
    }

    /// `previous_jobs` are the jobs in [`super::JobSpec::previous_results`].
    pub fn build_execution_plan(&self, config: &Config, previous_jobs: &[Job]) -> ExecutionPlan {
        let spec = &self.spec;
        let session = self.resolve_session(config);
        let repositories = self.plan_repositories(config);
        let is_follow_up = spec.pull_request.is_some();
        let is_pull_request_reply = self.get_pull_request().is_some() && spec.origin.comment.is_some();
        let continues_conversation = session
            .conversation
            .map_or(is_follow_up || is_pull_request_reply, |mode| mode == ConversationMode::Continue);
        // The commits that precede a follow-up are already on the pull request's branch.
        let unpublished_jobs = if is_follow_up { &[] } else { previous_jobs };
        let latest_job = find_latest_commits(unpublished_jobs.iter().chain([self]));
        let observed = latest_job.map(|job| job.observed.clone()).unwrap_or_default();
        let has_later_step = spec.run_step.as_ref().is_some_and(|run_step| run_step.step < run_step.step_count);
        ExecutionPlan {
            steps: spec.steps.clone(),
            verify: spec.guardrails.get_verify_command().map(str::to_owned),
            verifies_commits: is_follow_up || (spec.run_step.is_some() && !has_later_step),
            price: session.model.as_ref().and_then(|model| config.settings.prices.get(model)).copied(),
            prices: config.settings.prices.clone(),
            has_repository: self.find_repository(config, None).is_some(),
            repositories,
            start: match &spec.pull_request {
                Some(target) => Some(format!("refs/heads/{}", target.branch)),
                None => spec.ticket.as_ref().and_then(get_start_ref),
            },
            starts_from_head: spec.ticket.is_none() && spec.run_step.is_none() && spec.origin.scheduled_time.is_none(),
            commits: observed.commits,
            other_commits: observed.other_commits,
            updates_pull_request: is_follow_up || self.get_pull_request().is_some(),
            is_follow_up,
            branch: self.get_work_branch(),
            thread: self.get_thread_key(config),
            resume: !self.questions.is_empty() || continues_conversation,
            keep_worktree: has_later_step && !is_follow_up,
            publish: self.is_approved().then(|| self.get_publish_branch()),
            session,
        }
    }

    /// The effort tier overrides the workflow's options, which override the agent's. `max_cost` is also limited by the
    /// remainder of the rule's `per_run` budget.
    pub(super) fn resolve_session(&self, config: &Config) -> SessionOptions {
        const MIN_REMAINING_BUDGET: f64 = 0.01;
        let tier = self.spec.effort.as_ref().map(|effort| effort.tier.clone()).unwrap_or_default();
        let agent = self.agent.as_ref().and_then(|name| config.agents.get(name));
        let mut session = SessionOptions { model: tier.model, effort: tier.effort, ..SessionOptions::default() }
            .with_defaults(self.spec.session.clone())
            .with_defaults(agent.map(|saved| saved.spec.session.clone()).unwrap_or_default());
        // A follow-up works on its pull request's branch, which the runner's own directory does not have checked out.
        session.checkout.take_if(|_| self.spec.pull_request.is_some());
        if let Some(per_run) = config.get_rule_budget(self.spec.origin.rule.as_deref()).per_run {
            let remaining = (per_run - self.get_cumulative_cost()).max(MIN_REMAINING_BUDGET);
            session.max_cost = Some(session.max_cost.map_or(remaining, |max_cost| max_cost.min(remaining)));
        }
        session
    }

    /// All work on a branch is one thread, from the job that created it to the comments on its pull request.
    fn format_thread_key(&self, session: &SessionOptions, repository_name: Option<&str>) -> String {
        let spec = &self.spec;
        let is_standalone = self.get_pull_request().is_none() && spec.run_step.is_none();
        if is_standalone && session.conversation == Some(ConversationMode::Continue) {
            let rule = spec.origin.rule.as_deref().unwrap_or_default();
            format!("{} {rule} {}", spec.workflow, spec.ticket.as_ref().map(Ticket::identity).unwrap_or_default())
        } else {
            format!("{} {}", text::fold_case(repository_name.unwrap_or_default()), self.get_publish_branch())
        }
    }
}

/// The head of the ticket's pull request, or the commit of its push or check. A deleted ref has an all-zero SHA.
fn get_start_ref(ticket: &Ticket) -> Option<String> {
    let code = ticket.code.as_ref()?;
    if code.is_pull_request() {
        ticket.source.capabilities().format_pull_request_ref.map(|format_ref| format_ref(ticket.get_number()))
    } else {
        code.sha.bytes().any(|digit| digit != b'0').then(|| code.sha.clone())
    }
}
