//! Lifecycle events about Beckon's own work, for a team's subscribers. `docs/reporting.md` documents their shape.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Subject;
use crate::Time;
use crate::job::Job;
use crate::playbook::run::Run;
use crate::playbook::task::Task;
use crate::providers::outbound_webhook::Topic;
use crate::pull_request::PullRequest;
use crate::ticket::Ticket;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LifecycleEvent {
    /// The same on every redelivery.
    pub id: String,
    #[serde(rename = "type")]
    pub topic: Topic,
    pub timestamp: Time,
    pub data: Value,
}

impl LifecycleEvent {
    /// The job, run or task that the event is about, or `None` for a rule's or a connection's event.
    pub fn get_subject(&self) -> Option<Subject> {
        let id = &self.data["id"];
        match self.topic {
            Topic::JobFinished | Topic::JobNeedsInput | Topic::JobNeedsReview => {
                Deserialize::deserialize(id).ok().map(Subject::Job)
            }
            Topic::RunFinished => Deserialize::deserialize(id).ok().map(Subject::Run),
            Topic::TaskNeedsApproval => Deserialize::deserialize(id).ok().map(Subject::Task),
            Topic::PullRequestOpened | Topic::PullRequestMerged | Topic::PullRequestClosed => {
                let run = Deserialize::deserialize(&self.data["run"]).map(Subject::Run);
                run.or_else(|_| Deserialize::deserialize(&self.data["job"]).map(Subject::Job)).ok()
            }
            Topic::RulePaused | Topic::RuleWarning | Topic::ConnectionFailing => None,
        }
    }
}

pub fn build_job_data(job: &Job) -> Value {
    json!({
        "id": job.id,
        "state": job.state,
        "workflow": job.spec.workflow,
        "agent": job.agent,
        "run": job.spec.run_step.as_ref().map(|run_step| run_step.run),
        "rule": job.spec.origin.rule,
        "workspace": job.spec.workspace,
        "ticket": job.spec.ticket.as_ref().map(Ticket::to_brief),
        "question": job.get_open_question(),
        "result": job.result,
    })
}

pub fn build_run_data(run: &Run) -> Value {
    json!({
        "id": run.id,
        "state": run.state(),
        "outcome": run.result.as_ref().and_then(|result| result.outcome),
        "note": run.result.as_ref().map(|result| &result.reason),
        "playbook": run.playbook,
        "task": run.task,
        "rule": run.assignment.origin.rule,
        "workspace": run.assignment.workspace,
        "ticket": run.assignment.ticket.to_brief(),
    })
}

pub fn build_task_data(task: &Task) -> Value {
    json!({
        "id": task.id,
        "state": task.state,
        "note": task.note,
        "playbook": task.playbook,
        "rule": task.assignment.origin.rule,
        "workspace": task.assignment.workspace,
        "ticket": task.assignment.ticket.to_brief(),
    })
}

pub fn build_pull_request_data(pull_request: &PullRequest) -> Value {
    json!({
        "id": pull_request.id,
        "url": pull_request.get_url(),
        "repository": pull_request.repository,
        "number": pull_request.number,
        "state": pull_request.state,
        "run": pull_request.owner.get_run(),
        "job": pull_request.owner.get_job(),
        "rule": pull_request.rule,
        "workspace": pull_request.workspace,
        "ticket": pull_request.ticket,
        "attempts": pull_request.attempts,
        "cost": pull_request.cost,
    })
}
