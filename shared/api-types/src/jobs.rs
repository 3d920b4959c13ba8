//! Jobs, their transcripts and diffs, and the requests that start, answer and review them.

use std::collections::BTreeMap;

use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{EffortTier, RepositoryLink};
use beckon_domain::event::payload::Payload;
use beckon_domain::id::{JobId, PullRequestId, RunId};
use beckon_domain::job::{
    ExecutionPlan, FollowUpTarget, Job, JobResult, JobState, QuestionAnswer, Review, RunnerObservations,
};
use beckon_domain::ticket::TicketBrief;
use beckon_domain::util::config_values::Inputs;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::reports::ReportView;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Job)]
pub struct JobView {
    #[schema(value_type = u64)]
    pub id: JobId,
    pub state: JobState,
    /// Why a queued job has not started.
    pub waiting: Option<String>,
    pub workflow: String,
    pub role: Option<String>,
    /// The agent that has leased the job, that ran it, or for which it is reserved.
    pub agent: Option<String>,
    pub rule: Option<String>,
    /// The rule's version when it fired.
    pub revision: Option<u64>,
    pub delivery: Option<String>,
    /// The scheduled time, if a schedule started the job.
    #[serde(rename = "slot")]
    pub scheduled_time: Option<Time>,
    /// The total of all attempts, in US dollars.
    pub cost: Option<f64>,
    /// The job that received this job's result.
    #[schema(value_type = Option<u64>)]
    pub follow_up: Option<JobId>,
    /// The JSON that an application sent. Omitted from lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub payload: Option<Payload>,
    #[schema(value_type = Option<u64>)]
    pub run: Option<RunId>,
    pub workspace: Option<String>,
    pub repositories: Vec<RepositoryLink>,
    pub ticket: Option<TicketBrief>,
    pub inputs: BTreeMap<String, String>,
    pub hint: Option<String>,
    /// The name of the effort tier.
    pub effort: Option<String>,
    pub effort_tier: Option<EffortTier>,
    /// The question that waits for an answer.
    pub question: Option<String>,
    /// All questions that the job has asked, with their answers.
    #[serde(rename = "dialogue")]
    pub questions: Vec<QuestionAnswer>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub result: Option<JobResult>,
    /// Set if the job has proposed outputs.
    pub review: Option<Review>,
    #[serde(default)]
    pub observed: RunnerObservations,
    /// The ids of the pull requests that it opened or pushed to, of those that Beckon owns.
    #[serde(default)]
    #[schema(value_type = Vec<u64>)]
    pub pull_requests: Vec<PullRequestId>,
    /// Set for a follow-up on one of Beckon's pull requests.
    pub pull_request: Option<FollowUpTargetView>,
    /// Why its approved commits were not pushed. It can then be retried.
    pub push_error: Option<String>,
    /// Names the branches that it published without a pull request.
    pub branch_note: Option<String>,
    /// Present only while the job is leased. Omitted from lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<ExecutionPlan>,
    /// Omitted from lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// Present only in the admin API's response for a single job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reports: Option<Vec<ReportView>>,
}

impl JobView {
    /// The form that lists use, without `payload`, `plan`, `prompt` and `reports`.
    pub fn new(job: Job, config: &Config) -> Self {
        let (effort, effort_tier) = job.spec.effort.clone().map(|effort| (effort.name, effort.tier)).unzip();
        Self {
            id: job.id,
            question: job.get_open_question().map(str::to_owned),
            state: job.state,
            waiting: (job.state == JobState::Queued).then(|| describe_wait(&job, config)),
            workflow: job.spec.workflow,
            role: job.spec.role,
            agent: job.agent.or(job.reserved_for),
            rule: job.spec.origin.rule,
            revision: job.spec.origin.revision,
            delivery: job.spec.origin.delivery.map(String::from),
            scheduled_time: job.spec.origin.scheduled_time,
            cost: job.cost,
            follow_up: job.follow_up_job_id,
            payload: None,
            run: job.spec.run_step.map(|step| step.run),
            workspace: job.spec.workspace,
            repositories: job.spec.repositories,
            ticket: job.spec.ticket.map(|ticket| ticket.to_brief()),
            inputs: job.spec.inputs,
            hint: job.spec.hint,
            effort,
            effort_tier,
            questions: job.questions,
            created_at: job.created_at,
            started_at: job.started_at,
            finished_at: job.finished_at,
            result: job.result,
            review: job.review,
            observed: job.observed,
            pull_requests: job.pull_requests,
            pull_request: job.spec.pull_request.map(|target| (*target).into()),
            push_error: job.push_error,
            branch_note: job.branch_note,
            plan: None,
            prompt: None,
            reports: None,
        }
    }
}

/// The pull request that a follow-up job works on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = FollowUpTarget)]
pub struct FollowUpTargetView {
    #[schema(value_type = u64)]
    pub id: PullRequestId,
    pub url: String,
    pub branch: String,
    pub base_branch: String,
    /// The ids of the review threads that need a reply.
    pub threads: Vec<String>,
}

impl From<FollowUpTarget> for FollowUpTargetView {
    fn from(FollowUpTarget { id, url, branch, base_branch, threads, .. }: FollowUpTarget) -> Self {
        Self { id, url, branch, base_branch, threads }
    }
}

/// Explains why the queued `job` has not started.
fn describe_wait(job: &Job, config: &Config) -> String {
    let role = job.spec.role.as_deref();
    if job.suspended {
        "Its run is paused.".to_owned()
    } else if let Some(scope) = &job.blocked_on {
        scope.describe_wait()
    } else if let Some(agent) = &job.agent {
        format!("Agent {agent} has leased it and is about to start.")
    } else if job.is_approved() {
        "Waiting for a runner to push its commits.".to_owned()
    } else if let Some(agent) = &job.reserved_for {
        format!("Waiting for agent {agent}.")
    } else if config.agents.values().any(|agent| agent.spec.accepts_role(role)) {
        "Waiting for a free agent.".to_owned()
    } else if let Some(role) = role {
        format!("No agent has the role {role}.")
    } else {
        "There are no agents yet.".to_owned()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobRequest {
    pub workflow: String,
    /// `any` (the default) or an agent's name.
    pub agent: Option<String>,
    /// A ticket's URL, or its key if there is only one tracker connection.
    #[serde(alias = "ticket_url")]
    pub ticket: Option<String>,
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub inputs: Inputs,
    pub hint: Option<String>,
    pub effort: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerRequest {
    pub answer: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectJobRequest {
    /// The reason, which is reported on the ticket.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TranscriptQuery {
    /// The `cursor` of the previous response. Defaults to the start of the transcript.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Transcript {
    pub text: String,
    /// The position from which to continue reading, now or later.
    pub cursor: String,
    /// Whether more text is available now.
    pub more: bool,
    /// Whether the job is queued or running, so that more text may follow.
    pub live: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobDiff {
    /// In git's unified diff format.
    pub diff: String,
}
