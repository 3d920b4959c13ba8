//! Bounding the loop in which a rule fires on the checks of a commit that its own job pushed.

use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::id::JobId;
use crate::job::Job;
use crate::providers::EventKind;

/// A publishing attempt announces a few heads: its own, and a merge for each concurrent push.
const MAX_HEADS: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnPush {
    pub job: JobId,
    pub heads: Vec<String>,
    /// How many jobs in a row were started by an event about Beckon's previous push.
    pub attempts: u32,
    /// The limit has been reported.
    pub is_reported: bool,
}

impl OwnPush {
    /// The record after `job` pushes `head`. `previous` is the record of the job's ticket.
    pub fn new(job: &Job, head: &str, previous: Option<&Self>) -> Self {
        if let Some(previous) = previous.filter(|previous| previous.job == job.id) {
            let mut push = previous.clone();
            push.heads.retain(|known| known != head);
            push.heads.drain(..push.heads.len().saturating_sub(MAX_HEADS - 1));
            push.heads.push(head.to_owned());
            return push;
        }
        let origin = &job.spec.origin;
        let start = job.spec.ticket.as_ref().and_then(|ticket| ticket.code.as_ref()).map(|code| &code.sha);
        let is_automatic = origin.delivery.is_some() && origin.comment.is_none();
        let cause = previous.filter(|previous| is_automatic && start.is_some_and(|sha| previous.heads.contains(sha)));
        let attempts = cause.map_or(0, |previous| previous.attempts + 1);
        Self { job: job.id, heads: vec![head.to_owned()], attempts, is_reported: false }
    }

    /// The message for a rule's log, if `event` is a result of this push's checks and the rule may not try again.
    pub fn describe_limit(&self, event: &Event, max_attempts: u32) -> Option<String> {
        let sha = &event.ticket.as_ref()?.code.as_ref()?.sha;
        let is_check_result = matches!(event.kind, EventKind::ChecksFailed | EventKind::ChecksPassed);
        (is_check_result && self.heads.contains(sha) && self.attempts >= max_attempts).then(|| {
            format!(
                "Checks on Beckon's commits have started {} jobs in a row, which is the limit of `max_attempts`.",
                self.attempts
            )
        })
    }
}
