//! A run after its steps: publishing its commits, and waiting in review until they are merged.

use super::{Run, RunOutcome, RunPhase, RunState};
use crate::Time;
use crate::code_host::PullRequestState;
use crate::id::JobId;
use crate::job::{Job, JobDraft, JobSpec, RunStepRef, find_latest_commits};
use crate::playbook::InvalidTransition;
use crate::util::text;

/// The `workflow` of the job that publishes a run's commits. No agent runs it.
const PUBLISH_WORKFLOW: &str = "publish";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TicketClosure {
    Completed,
    Cancelled,
}

impl Run {
    /// Whether [`Run::conclude_steps`] is due.
    pub fn has_finished_steps(&self) -> bool {
        self.phase == RunPhase::Publishing && self.result.is_none() && self.job.is_none() && self.wait.is_none()
    }

    /// Finishes a run that has no commits. Otherwise returns the job that has the last ones, and the draft of the job
    /// that publishes them. `step_jobs` are the jobs of [`Run::list_latest_attempts`].
    pub fn conclude_steps<'a>(&mut self, step_jobs: &'a [Job], now: Time) -> Option<(&'a Job, JobDraft)> {
        let Some(committer) = find_latest_commits(step_jobs) else {
            if !self.pull_requests.is_empty() {
                self.phase = RunPhase::InReview;
            } else if step_jobs.last().is_some_and(Job::has_found_nothing_to_do) {
                let reason = format!("Step {} found nothing to do.", self.steps[self.step_index].title);
                self.finish(RunOutcome::NoAction, &reason, now);
            } else if step_jobs.iter().any(|job| job.has_empty_proposal || job.get_proposal().is_some()) {
                self.finish(
                    RunOutcome::Escalated,
                    "A step proposed a pull request, but there are no commits for it.",
                    now,
                );
            } else {
                self.finish(RunOutcome::Resolved, "Every step succeeded.", now);
            }
            return None;
        };
        let proposer = step_jobs.iter().rfind(|job| job.get_proposal().is_some());
        let JobSpec { role, guardrails, repositories, workspace, .. } = proposer.unwrap_or(committer).spec.clone();
        let spec = JobSpec {
            workflow: PUBLISH_WORKFLOW.to_owned(),
            role,
            guardrails,
            repositories,
            workspace,
            ticket: committer.spec.ticket.clone(),
            origin: self.assignment.origin.clone(),
            run_step: Some(self.to_final_step_ref()),
            prior_cost: self.cost,
            ..JobSpec::default()
        };
        Some((committer, JobDraft { spec, agents: vec![None] }))
    }

    /// The position of a job that follows the run's last step.
    pub(super) fn to_final_step_ref(&self) -> RunStepRef {
        let step_count = self.steps.len();
        RunStepRef { run: self.id, playbook: self.title.clone(), step: step_count, step_count, follows_proposal: false }
    }

    /// Makes a job that is not a step its current job.
    pub fn attach_extra_job(&mut self, job_id: JobId) {
        self.job = Some(job_id);
        self.last_extra_job = Some(job_id);
    }

    pub(super) fn record_pull_requests(&mut self, job: &Job) {
        self.has_proposal |= job.get_proposal().is_some() && !job.publishes_commits();
        for id in &job.pull_requests {
            if !self.pull_requests.contains(id) {
                self.pull_requests.push(*id);
            }
        }
        if job.has_published() && self.phase != RunPhase::InReview {
            self.pull_request_urls = job.result.iter().flat_map(|result| result.pull_requests.clone()).collect();
        }
    }

    /// Makes the job whose push failed its current job again. A run that failed because of that push continues.
    pub fn retry_push(&mut self, job_id: JobId) -> Result<(), InvalidTransition> {
        if self.failed_push == Some(job_id) && self.state() == RunState::Failed {
            self.result = None;
            self.finished_at = None;
        }
        if self.job.is_some() || !self.reopen_attempt(job_id) {
            return Err(InvalidTransition(format!("run {} has ended or moved on since job {job_id}", self.id)));
        }
        Ok(())
    }

    /// Whether it waits for its change to be merged, even if an admin has paused it.
    pub fn is_in_review(&self) -> bool {
        self.phase == RunPhase::InReview && self.result.is_none()
    }

    /// Whether only the closing of its ticket can tell that its change is merged.
    pub fn awaits_ticket_closing(&self) -> bool {
        self.is_in_review() && (self.pull_requests.is_empty() || self.branch_note.is_some())
    }

    pub(super) fn describe_review(&self) -> String {
        let urls = &self.pull_request_urls;
        let sentences = [
            self.job.map(|job_id| format!("Waiting for follow-up job {job_id}.")),
            (!urls.is_empty()).then(|| format!("Waiting for {} to be merged.", text::format_list(urls))),
            self.branch_note.clone(),
            self.awaits_ticket_closing().then(|| "Close the ticket once the change is merged.".to_owned()),
        ];
        Vec::from_iter(sentences.into_iter().flatten()).join(" ")
    }

    /// Ends a run that is in review if its pull requests, which are in `states`, are all merged or one is closed.
    pub fn on_pull_requests_changed(&mut self, states: &[PullRequestState], now: Time) {
        if !self.is_in_review() || states.is_empty() {
            return;
        }
        let is_single = states.len() == 1;
        if states.contains(&PullRequestState::Closed) {
            let subject = if is_single { "Its pull request" } else { "One of its pull requests" };
            self.finish(RunOutcome::Rejected, &format!("{subject} was closed without a merge."), now);
        } else if !states.contains(&PullRequestState::Open) && (self.branch_note.is_none() || self.outlives_ticket) {
            let reason = if is_single { "Its pull request was merged." } else { "Its pull requests were merged." };
            self.finish(RunOutcome::Resolved, reason, now);
        }
    }

    /// Returns a run to review, if it was rejected and none of its pull requests is closed any longer.
    pub fn on_pull_request_reopened(&mut self, states: &[PullRequestState]) {
        let is_rejected = self.result.as_ref().is_some_and(|result| result.outcome == Some(RunOutcome::Rejected));
        if is_rejected && self.phase == RunPhase::InReview && !states.contains(&PullRequestState::Closed) {
            self.result = None;
            self.finished_at = None;
        }
    }

    /// Handles the closing of its ticket. Unless the ticket was cancelled, work in progress continues, because the agent
    /// itself may have closed it. So does a run with pull requests until the next sync, because their merge may have.
    pub fn on_ticket_closed(&mut self, closure: TicketClosure, now: Time) {
        if self.result.is_some() {
            return;
        }
        let is_idle = self.phase != RunPhase::InReview && (self.state() == RunState::Paused || !self.has_started_job);
        if closure == TicketClosure::Cancelled || is_idle {
            self.cancel_for_closed_ticket(now);
        } else if self.phase == RunPhase::InReview && self.pull_requests.is_empty() {
            self.finish(RunOutcome::Resolved, "Its ticket was closed.", now);
        }
        self.outlives_ticket = self.result.is_none();
    }

    pub fn cancel_for_closed_ticket(&mut self, now: Time) {
        self.end(RunState::Cancelled, None, "Its ticket was closed.".to_owned(), now);
        self.cancelled_by_ticket_close = true;
        self.outlives_ticket = false;
    }
}
