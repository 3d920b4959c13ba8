//! Job specifications, and drafting the jobs that an action queues.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Job, JobState};
use crate::config::Config;
use crate::config::resources::{
    Action, AgentSelector, EffortTier, Guardrails, RepositoryLink, Saved, SessionOptions, Workflow, WorkflowStep,
    Workspace, is_default,
};
use crate::event::CompletedJob;
use crate::id::{JobId, PullRequestId, RunId};
use crate::origin::JobOrigin;
use crate::ticket::Ticket;
use crate::util::config_values::Scalar;
use crate::util::tuple_conversions::impl_tuple_conversions;
use crate::util::validation::require;
use crate::{Time, ValidationError, prompt_template};

/// What a job executes. It is fixed when the job is queued, so later configuration changes do not affect it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub workflow: String,
    pub role: Option<String>,
    #[serde(rename = "cause")]
    pub origin: JobOrigin,
    pub ticket: Option<Ticket>,
    pub inputs: BTreeMap<String, String>,
    pub instructions: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<WorkflowStep>,
    #[serde(skip_serializing_if = "is_default")]
    pub session: SessionOptions,
    #[serde(skip_serializing_if = "is_default")]
    pub guardrails: Guardrails,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<NamedEffortTier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<RepositoryLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "place")]
    pub run_step: Option<RunStepRef>,
    /// The jobs whose results its prompt includes. They are read when it is leased, so they need not fit in this
    /// record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "earlier")]
    pub previous_results: Vec<PreviousResultRef>,
    /// The workflow that is started with its result.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "then")]
    pub follow_up_workflow: Option<String>,
    /// The cost of its run when it was queued.
    #[serde(rename = "spent_before")]
    pub prior_cost: f64,
    /// Set for a follow-up on one of Beckon's pull requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<Box<FollowUpTarget>>,
}

/// The pull request that a follow-up job works on, and the feedback that it addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FollowUpTarget {
    pub id: PullRequestId,
    pub url: String,
    pub branch: String,
    pub base_branch: String,
    /// The key of the worktree and the conversation of the job that opened it.
    pub thread_key: String,
    /// The failed checks and the reviews, as text for the prompt.
    pub feedback: String,
    /// The review threads that need a reply.
    pub threads: Vec<String>,
    /// The account ids and logins of the people whom `feedback` quotes.
    pub reviewers: BTreeSet<String>,
    /// A review needs a reply that belongs in no thread.
    pub needs_summary: bool,
    /// A failed check or a conflict remains unless the job makes commits.
    pub needs_commits: bool,
}

impl FollowUpTarget {
    pub const MAX_THREADS: usize = 100;

    pub fn needs_replies(&self) -> bool {
        self.needs_summary || !self.threads.is_empty()
    }
}

/// The effort tier that the action named, with its definition at the time that the job was queued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(String, EffortTier)", into = "(String, EffortTier)")]
pub struct NamedEffortTier {
    pub name: String,
    pub tier: EffortTier,
}

impl_tuple_conversions!(NamedEffortTier { name: String, tier: EffortTier });

impl NamedEffortTier {
    pub fn resolve(name: &str, config: &Config) -> Self {
        Self { name: name.to_owned(), tier: config.settings.effort_tiers.get(name).cloned().unwrap_or_default() }
    }
}

/// The run and step that a job executes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStepRef {
    pub run: RunId,
    pub playbook: String,
    pub step: usize,
    #[serde(rename = "of")]
    pub step_count: usize,
    /// An earlier step has proposed a pull request, so the guardrails of that step apply to the run's commits too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_proposal: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviousResultRef {
    pub title: String,
    /// `None` for a `wait` step.
    pub job: Option<JobId>,
    pub note: Option<String>,
}

impl JobSpec {
    pub fn set_workspace(&mut self, workspace: Option<&Saved<Workspace>>) {
        self.workspace = workspace.map(|saved| saved.name.clone());
        self.repositories =
            workspace.map(|saved| saved.spec.select_repositories(self.ticket.as_ref())).unwrap_or_default();
    }
}

/// Jobs that have no ids yet.
#[derive(Clone, Debug, PartialEq)]
pub struct JobDraft {
    pub spec: JobSpec,
    /// One job is created for each. `None` lets any agent lease it.
    pub agents: Vec<Option<String>>,
}

/// `previous_job` is the job whose completion fired the rule.
pub fn draft_jobs(
    config: &Config,
    action: &Action,
    ticket: Option<&Ticket>,
    origin: JobOrigin,
    previous_job: Option<&CompletedJob>,
) -> Result<JobDraft, ValidationError> {
    let saved = config.find::<Workflow>("workflow", action.workflow.as_deref().unwrap_or_default())?;
    let workflow = &saved.spec;
    let inputs = workflow.resolve_inputs(&action.inputs, ticket)?;
    let agents: Vec<_> = match action.get_agent_selector() {
        AgentSelector::Any => vec![None],
        AgentSelector::Same => vec![previous_job.map(|job| job.agent.clone())],
        AgentSelector::Named(agent) => vec![Some(agent.to_owned())],
        AgentSelector::All => {
            let eligible_agents =
                config.agents.values().filter(|agent| agent.spec.accepts_role(workflow.role.as_deref()));
            eligible_agents.map(|agent| Some(agent.name.clone())).collect()
        }
    };
    require(!agents.is_empty(), "agent", "is `all`, but no agent has the workflow's role")?;
    let workspace = config.resolve_workspace(origin.rule.as_deref(), ticket);
    let mut spec = JobSpec {
        workflow: saved.name.clone(),
        role: workflow.role.clone(),
        steps: workflow.steps.clone(),
        session: workflow.session.clone(),
        guardrails: origin
            .guardrails
            .as_deref()
            .cloned()
            .unwrap_or_default()
            .with_defaults(workflow.guardrails.clone()),
        origin,
        ticket: ticket.map(|ticket| Ticket { blockers: Vec::new(), ..ticket.clone() }),
        instructions: prompt_template::render_prompt(&workflow.prompt, &inputs)
            .map_err(|problem| ValidationError::new("prompt", problem))?,
        inputs,
        hint: action.hint.clone(),
        follow_up_workflow: action.then.clone(),
        effort: action.get_effort_tier().map(|name| NamedEffortTier::resolve(name, config)),
        previous_results: previous_job
            .iter()
            .map(|job| PreviousResultRef { title: job.workflow.clone(), job: Some(job.id), note: None })
            .collect(),
        ..JobSpec::default()
    };
    spec.set_workspace(workspace);
    Ok(JobDraft { spec, agents })
}

impl Job {
    /// The follow-up that is due because the job has succeeded. It receives the inputs that both workflows declare.
    pub fn draft_follow_up(&self, config: &Config) -> Option<Result<JobDraft, ValidationError>> {
        let workflow_name = self.spec.follow_up_workflow.as_ref()?;
        let is_due = self.state == JobState::Succeeded && self.follow_up_job_id.is_none();
        is_due.then(|| self.draft_follow_up_with(workflow_name, config))
    }

    /// What a follow-up on one of its pull requests takes from the job.
    pub fn to_follow_up_spec(&self) -> JobSpec {
        let JobSpec { workflow, origin, ticket, hint, effort, workspace, .. } = self.spec.clone();
        let previous_results = vec![PreviousResultRef { title: workflow, job: Some(self.id), note: None }];
        JobSpec { origin, ticket, hint, effort, workspace, previous_results, ..JobSpec::default() }
    }

    pub fn draft_follow_up_with(&self, name: &str, config: &Config) -> Result<JobDraft, ValidationError> {
        let JobSpec { inputs, ticket, origin, workflow, .. } = &self.spec;
        let declared = config.workflows.get(name).into_iter().flat_map(|saved| &saved.spec.inputs);
        let inputs = declared.filter_map(|input| Some((input.name.clone(), Scalar(inputs.get(&input.name)?.clone()))));
        let action = Action { workflow: Some(name.to_owned()), inputs: inputs.collect(), ..Action::default() };
        let previous_job =
            CompletedJob { id: self.id, workflow: workflow.clone(), agent: String::new(), state: self.state };
        let mut draft = draft_jobs(config, &action, ticket.as_ref(), origin.clone(), Some(&previous_job))?;
        draft.spec.prior_cost = self.get_cumulative_cost();
        Ok(draft)
    }
}

impl JobDraft {
    pub fn job_count(&self) -> u64 {
        self.agents.len() as u64
    }

    /// Creates the jobs, with consecutive ids from `first_id`.
    pub fn into_jobs(self, first_id: JobId, now: Time) -> Vec<Job> {
        let specs = std::iter::repeat_n(self.spec, self.agents.len());
        let jobs = (first_id.0..).map(JobId).zip(self.agents).zip(specs).map(|((id, reserved_for), spec)| Job {
            id,
            group: first_id,
            state: JobState::Queued,
            spec,
            reserved_for,
            agent: None,
            epoch: 0,
            lease_until: None,
            blocked_on: None,
            scopes: Vec::new(),
            token_hash: None,
            cost: None,
            attempt_spend: None,
            lost_publish_count: 0,
            follow_up_job_id: None,
            suspended: false,
            questions: Vec::new(),
            created_at: now,
            started_at: None,
            finished_at: None,
            result: None,
            observed: Default::default(),
            review: None,
            pull_requests: Vec::new(),
            has_empty_proposal: false,
            push_restriction: None,
            push_error: None,
            branch_note: None,
        });
        jobs.collect()
    }
}
