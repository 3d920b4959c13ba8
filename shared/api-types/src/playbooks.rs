//! Tasks and runs, and the requests that start and control them.

use beckon_domain::Time;
use beckon_domain::config::resources::Approval;
use beckon_domain::id::{JobId, PullRequestId, RunId, TaskId};
use beckon_domain::playbook::run::{Run, RunOutcome, RunPhase, RunState};
use beckon_domain::playbook::task::{Task, TaskState};
use beckon_domain::ticket::TicketBrief;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::reports::ReportView;

/// Starts a run, or adds a task to the task pool.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlaybookRequest {
    /// A ticket's URL, or its key if there is only one tracker connection.
    #[serde(alias = "ticket_url")]
    pub ticket: String,
    /// Defaults to the playbook to which the settings route the ticket's type.
    pub playbook: Option<String>,
    /// Defaults to the workspace that is linked to the ticket's project.
    pub workspace: Option<String>,
    /// Only for a task.
    pub approval: Option<Approval>,
    pub sync_status: Option<bool>,
    pub validate: Option<bool>,
    pub hint: Option<String>,
    pub effort: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Task)]
pub struct TaskView {
    #[schema(value_type = u64)]
    pub id: TaskId,
    pub state: TaskState,
    /// Why the task has not started.
    pub waiting: Option<String>,
    /// How the task ended.
    pub note: Option<String>,
    pub playbook: Option<String>,
    pub priority: i32,
    pub blockers: Vec<BlockerView>,
    /// The task's latest run.
    #[schema(value_type = Option<u64>)]
    pub run: Option<RunId>,
    pub rule: Option<String>,
    /// The rule's version when it fired.
    pub revision: Option<u64>,
    pub workspace: Option<String>,
    pub ticket: TicketBrief,
    pub hint: Option<String>,
    pub effort: Option<String>,
    pub created_at: Time,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Blocker)]
pub struct BlockerView {
    pub key: String,
    /// Whether it still blocks the task.
    pub open: bool,
    /// Whether an admin added it, as opposed to a link in the tracker.
    #[serde(rename = "by_hand")]
    pub is_manual: bool,
}

impl From<Task> for TaskView {
    fn from(task: Task) -> Self {
        let waiting = task.describe_wait();
        let blockers = task.blockers.into_iter().map(|blocker| BlockerView {
            key: blocker.link.key,
            open: blocker.open,
            is_manual: blocker.is_manual,
        });
        Self {
            id: task.id,
            state: task.state,
            waiting,
            note: task.note.filter(|_| task.state.is_terminal()),
            playbook: task.playbook,
            priority: task.priority,
            blockers: blockers.collect(),
            run: task.run,
            rule: task.assignment.origin.rule,
            revision: task.assignment.origin.revision,
            workspace: task.assignment.workspace,
            ticket: task.assignment.ticket.to_brief(),
            hint: task.assignment.hint,
            effort: task.assignment.effort,
            created_at: task.created_at,
            finished_at: task.finished_at,
        }
    }
}

/// Selects tasks either by `ids`, or by `state` and optionally `rule`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSelection {
    #[schema(value_type = Vec<u64>)]
    pub ids: Vec<TaskId>,
    pub state: Option<TaskState>,
    pub rule: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CancelTasksResult {
    #[schema(value_type = Vec<u64>)]
    pub cancelled: Vec<TaskId>,
    /// One error message for each selected task that was not cancelled.
    pub refused: Vec<String>,
    /// Whether the selection matches more tasks than one call handles.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AssignPlaybookRequest {
    pub playbook: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PriorityRequest {
    /// From -1000 to 1000. A higher priority starts first.
    pub priority: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BlockerRequest {
    /// The blocking ticket's key or URL.
    pub by: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Run)]
pub struct RunView {
    #[schema(value_type = u64)]
    pub id: RunId,
    pub state: RunState,
    /// Set if `state` is `finished`.
    pub outcome: Option<RunOutcome>,
    /// What a run that is paused or in review waits for.
    pub waiting: Option<String>,
    /// When the wait for a person times out.
    pub waits_until: Option<Time>,
    /// How the run ended.
    pub note: Option<String>,
    pub playbook: String,
    /// The number of the current or last step, starting at 1.
    pub step: usize,
    pub steps: Vec<StepView>,
    /// The latest job after its steps: the one that publishes their commits, or a follow-up on a pull request.
    #[schema(value_type = Option<u64>)]
    pub job_after_steps: Option<JobId>,
    pub reworks: u32,
    /// The ids of its pull requests, one for each repository that it changed.
    #[serde(default)]
    #[schema(value_type = Vec<u64>)]
    pub pull_requests: Vec<PullRequestId>,
    /// The total of all attempts, in US dollars.
    pub cost: f64,
    #[schema(value_type = Option<u64>)]
    pub task: Option<TaskId>,
    pub rule: Option<String>,
    /// The rule's version when it fired.
    pub revision: Option<u64>,
    pub workspace: Option<String>,
    pub ticket: TicketBrief,
    pub hint: Option<String>,
    pub effort: Option<String>,
    pub created_at: Time,
    pub finished_at: Option<Time>,
    /// Omitted from lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports: Option<Vec<ReportView>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = RunStep)]
pub struct StepView {
    pub title: String,
    pub workflow: Option<String>,
    /// `pending`, `current`, or the final state of the step's last attempt.
    pub state: String,
    /// One job for each attempt, oldest first.
    #[schema(value_type = Vec<u64>)]
    pub jobs: Vec<JobId>,
}

impl StepView {
    fn new(run: &Run, index: usize) -> Self {
        let list_attempts = || run.attempts.iter().filter(|attempt| attempt.step == index);
        let is_current = index == run.step_index && run.phase == RunPhase::Steps;
        let state = match list_attempts().next_back() {
            _ if is_current && run.result.is_none() => "current",
            Some(last_attempt) if index <= run.step_index => last_attempt.state.as_str(),
            _ => "pending",
        };
        let current_job = run.job.filter(|_| is_current);
        Self {
            title: run.steps[index].title.clone(),
            workflow: run.steps[index].spec.workflow.clone(),
            state: state.to_owned(),
            jobs: list_attempts().filter_map(|attempt| attempt.job).chain(current_job).collect(),
        }
    }
}

impl From<Run> for RunView {
    fn from(run: Run) -> Self {
        Self {
            id: run.id,
            state: run.state(),
            outcome: run.result.as_ref().and_then(|result| result.outcome),
            waiting: run.describe_wait(),
            waits_until: run.get_deadline(),
            step: run.step_index + 1,
            steps: (0..run.steps.len()).map(|index| StepView::new(&run, index)).collect(),
            note: run.result.map(|result| result.reason),
            playbook: run.playbook,
            job_after_steps: run.last_extra_job.filter(|_| run.phase != RunPhase::Steps),
            reworks: run.reworks,
            pull_requests: run.pull_requests,
            cost: run.cost,
            task: run.task,
            rule: run.assignment.origin.rule,
            revision: run.assignment.origin.revision,
            workspace: run.assignment.workspace,
            ticket: run.assignment.ticket.to_brief(),
            hint: run.assignment.hint,
            effort: run.assignment.effort,
            created_at: run.created_at,
            finished_at: run.finished_at,
            reports: None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRunRequest {
    /// For a step that waits for a person. It is passed to the later steps.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RerunRequest {
    /// The step's number, starting at 1. Defaults to the step at which the run stopped.
    pub step: Option<usize>,
}
