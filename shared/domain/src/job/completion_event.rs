//! The `job_completed` event, with which a finished job triggers rules.

use super::{Job, JobState};
use crate::event::{Actor, CompletedJob, Event};
use crate::providers::EventKind;
use crate::ticket::Named;

impl Event {
    /// `None` unless `job` may trigger rules. A job that a rule started never does, so rules cannot loop.
    pub fn from_completed_job(job: &Job) -> Option<Self> {
        let has_run = matches!(job.state, JobState::Succeeded | JobState::Failed | JobState::Lost);
        let agent = job.agent.clone().filter(|_| has_run && job.spec.origin.rule.is_none())?;
        let account = Named { id: agent.clone(), name: agent.clone(), aliases: Vec::new() };
        Some(Self {
            key: format!("job/{}", job.id),
            kind: EventKind::JobCompleted,
            at: job.finished_at,
            actor: Actor { account, ..Actor::default() },
            ticket: job.spec.ticket.clone(),
            job: Some(CompletedJob { id: job.id, workflow: job.spec.workflow.clone(), agent, state: job.state }),
            ..Self::default()
        })
    }
}
