//! The state transitions of a run: those that its jobs and timeouts cause, and those that admins request.

use super::{Attempt, Run, RunOutcome, RunPhase, RunResult, RunState, RunStep, WaitReason};
use crate::Time;
use crate::config::resources::Settings;
use crate::id::JobId;
use crate::job::{Job, JobState, ReviewState};
use crate::playbook::InvalidTransition;
use crate::util::text;

/// Far more than rework can produce. It only prevents reruns from growing a run without bound.
const MAX_ATTEMPTS: usize = 200;

impl Run {
    /// Applies a change to the current step's job.
    pub fn on_job_changed(&mut self, job: &Job, settings: &Settings, now: Time) {
        if self.job != Some(job.id) || self.result.is_some() {
            return;
        }
        let previous_wait = self.wait.take();
        self.has_started_job |= job.started_at.is_some();
        self.cost = job.get_cumulative_cost();
        self.record_pull_requests(job);
        match job.state {
            JobState::Queued | JobState::Running => {}
            JobState::NeedsInput => {
                self.wait = job.get_open_question().map(|question| WaitReason::Answer { question: question.into() });
            }
            JobState::NeedsReview => self.wait = Some(WaitReason::Review),
            JobState::Succeeded | JobState::Failed | JobState::Cancelled | JobState::Lost => {
                self.job = None;
                if self.phase == RunPhase::Steps {
                    self.attempts.push(Attempt {
                        step: self.step_index,
                        job: Some(job.id),
                        state: job.state,
                        note: None,
                    });
                }
                // The result of a follow-up concerns its pull request, and never ends the run.
                if self.phase != RunPhase::InReview {
                    self.on_job_ended(job, previous_wait, settings, now);
                }
            }
        }
    }

    /// Halts or ends the run, or moves it to another step.
    fn on_job_ended(&mut self, job: &Job, previous_wait: Option<WaitReason>, settings: &Settings, now: Time) {
        let RunStep { title, validates, .. } = self.steps[self.step_index].clone();
        match (job.state, job.result.as_ref().and_then(|result| result.outcome)) {
            (JobState::Failed, _) if let Some(error) = &job.push_error => {
                self.failed_push = Some(job.id);
                self.halt(format!("The push of job {} failed: {error}", job.id), settings, now);
            }
            (JobState::Failed, _) if let Some(review) = &job.review => {
                let is_change_rejected = review.state == ReviewState::Rejected && job.publishes_commits();
                let outcome = if is_change_rejected { RunOutcome::Rejected } else { RunOutcome::Escalated };
                self.finish(outcome, &review.describe_rejection(), now);
            }
            (JobState::Cancelled, _) if job.is_cancelled_at_spend_cap() => {
                let reason = job.result.as_ref().map(|result| result.summary.clone()).unwrap_or_default();
                self.halt(reason, settings, now);
            }
            (JobState::Cancelled, _) => {
                self.end(RunState::Cancelled, None, format!("Job {} was cancelled.", job.id), now);
            }
            (JobState::Lost, _) => {
                let reason = format!("The runner of step {title} stopped, or sent no heartbeat for `lease_seconds`.");
                self.halt(reason, settings, now);
            }
            (JobState::Failed, _) if matches!(previous_wait, Some(WaitReason::Answer { .. })) => {
                self.finish(RunOutcome::Escalated, "Its question was not answered within `wait_hours`.", now)
            }
            (_, Some(RunOutcome::Escalated)) => {
                self.finish(RunOutcome::Escalated, &format!("Step {title} handed it to a person."), now)
            }
            // Its ticket is itself a pull request, which is not the run's to wait for.
            (JobState::Succeeded, _) if job.has_published() && job.get_pull_request().is_some() => {
                self.finish(RunOutcome::Resolved, "Its commits were pushed to the pull request.", now);
            }
            (JobState::Succeeded, _) if job.has_published() => {
                self.branch_note.clone_from(&job.branch_note);
                self.phase = RunPhase::InReview;
            }
            (JobState::Succeeded, Some(RunOutcome::NoAction)) => self.phase = RunPhase::Publishing,
            (JobState::Succeeded, _) => self.enter_step(self.step_index + 1, settings, now),
            // The job has failed in all remaining cases.
            _ if !validates => self.end(RunState::Failed, None, format!("Step {title} failed."), now),
            _ if self.reworks < settings.max_rework => {
                self.reworks += 1;
                self.enter_step(self.steps.iter().position(|step| step.spec.rework).unwrap_or(0), settings, now);
            }
            _ => self.finish(RunOutcome::Rework, "The acceptance criteria are still not met.", now),
        }
    }

    /// Makes `job_id` its current job again, for a late result or a retried push. Returns false, and changes nothing,
    /// unless that was its last job and the run has not moved on.
    pub fn reopen_attempt(&mut self, job_id: JobId) -> bool {
        let is_last_attempt = self.phase == RunPhase::Steps
            && self.attempts.last().is_some_and(|last| last.job == Some(job_id) && last.step == self.step_index);
        let is_last_extra_job = self.phase != RunPhase::Steps && self.last_extra_job == Some(job_id);
        if self.result.is_some() || !(is_last_attempt || is_last_extra_job) {
            return false;
        }
        self.attempts.pop_if(|_| is_last_attempt);
        self.failed_push = None;
        self.job = Some(job_id);
        self.wait = None;
        true
    }

    /// Moves the deadline of a wait for a person to at least `wait_expiry`.
    pub fn extend_deadline(&mut self, wait_expiry: Time) {
        if let Some(WaitReason::Person { until, .. } | WaitReason::Halt { until, .. }) = &mut self.wait {
            *until = wait_expiry.max(*until);
        }
    }

    /// Pauses the run. A job that is already running continues to completion.
    pub fn pause(&mut self) -> Result<(), InvalidTransition> {
        self.require_active("paused")?;
        self.halt_count += u32::from(!self.paused);
        self.paused = true;
        Ok(())
    }

    /// Ends an admin's pause. If there is none, completes a `wait` step or retries a halted step.
    pub fn resume(&mut self, note: Option<&str>, settings: &Settings, now: Time) -> Result<(), InvalidTransition> {
        self.require_active("resumed")?;
        if self.paused && note.is_some() && matches!(self.wait, Some(WaitReason::Person { .. })) {
            return Err(InvalidTransition(format!(
                "run {} is paused; resume it without a note, and then again with it",
                self.id
            )));
        }
        let was_paused = std::mem::take(&mut self.paused);
        let job_id = self.job.unwrap_or_default();
        match &mut self.wait {
            Some(WaitReason::Person { until, .. } | WaitReason::Halt { until, .. }) if was_paused => {
                *until = now + settings.get_wait_timeout()
            }
            _ if was_paused => {}
            Some(WaitReason::Person { .. }) => {
                let note = note.map(|note| text::to_single_line(note, 1000));
                self.attempts.push(Attempt { step: self.step_index, job: None, state: JobState::Succeeded, note });
                self.enter_step(self.step_index + 1, settings, now);
            }
            Some(WaitReason::Halt { .. }) if let Some(job_id) = self.failed_push => self.retry_push(job_id)?,
            Some(WaitReason::Halt { .. }) => self.rerun(None, settings, now)?,
            Some(WaitReason::Answer { .. }) => {
                return Err(InvalidTransition(format!("job {job_id} has asked a question; answer that")));
            }
            Some(WaitReason::Review) => {
                return Err(InvalidTransition(format!("job {job_id} needs a review; approve or reject it")));
            }
            None => {}
        }
        Ok(())
    }

    /// Restarts from `step`, counted from 1, or else from the current step. Later steps are then executed again too.
    pub fn rerun(&mut self, step: Option<usize>, settings: &Settings, now: Time) -> Result<(), InvalidTransition> {
        let step_index = step.map_or(self.step_index, |step| step.wrapping_sub(1));
        if let Some(job_id) = self.job {
            return Err(InvalidTransition(format!(
                "job {job_id} has not finished; wait for it, or cancel the run first"
            )));
        }
        if step_index > self.step_index {
            return Err(InvalidTransition(format!("run {} has only reached step {}", self.id, self.step_index + 1)));
        }
        if self.phase == RunPhase::InReview && !self.pull_requests.is_empty() {
            let problem =
                format!("run {} has opened its pull request; ask for changes in a review, or start a new run", self.id);
            return Err(InvalidTransition(problem));
        }
        if self.attempts.len() >= MAX_ATTEMPTS {
            let problem = format!("run {} has reached the limit of {MAX_ATTEMPTS} attempts; start a new run", self.id);
            return Err(InvalidTransition(problem));
        }
        self.result = None;
        self.finished_at = None;
        self.paused = false;
        self.cancelled_by_ticket_close = false;
        self.phase = RunPhase::Steps;
        self.failed_push = None;
        self.enter_step(step_index, settings, now);
        Ok(())
    }

    pub fn cancel(&mut self, now: Time) -> Result<(), InvalidTransition> {
        if self.state() != RunState::Cancelled {
            self.require_active("cancelled")?;
            self.end(RunState::Cancelled, None, "It was cancelled.".to_owned(), now);
        }
        Ok(())
    }

    /// Ends the run if its wait for a person has passed its deadline.
    pub fn expire(&mut self, now: Time) {
        if self.get_deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        match &self.wait {
            Some(WaitReason::Halt { cause, .. }) => {
                self.end(RunState::Failed, None, format!("{cause} It was not resumed within `wait_hours`."), now);
            }
            _ => self.finish(RunOutcome::Escalated, "It was not resumed within `wait_hours`.", now),
        }
    }

    pub fn halt(&mut self, cause: String, settings: &Settings, now: Time) {
        self.halt_count += 1;
        self.wait = Some(WaitReason::Halt { cause, until: now + settings.get_wait_timeout() });
    }

    /// Past the last step, the run's commits decide how it continues. See [`Run::conclude_steps`].
    pub(super) fn enter_step(&mut self, step_index: usize, settings: &Settings, now: Time) {
        let Some(step) = self.steps.get(step_index) else {
            self.phase = RunPhase::Publishing;
            self.wait = None;
            return;
        };
        let until = now + settings.get_wait_timeout();
        self.wait = step.spec.wait.clone().map(|request| WaitReason::Person { request, until });
        self.step_index = step_index;
    }

    pub(super) fn finish(&mut self, outcome: RunOutcome, reason: &str, now: Time) {
        self.end(RunState::Finished, Some(outcome), reason.to_owned(), now);
    }

    pub(super) fn end(&mut self, state: RunState, outcome: Option<RunOutcome>, reason: String, now: Time) {
        self.result = Some(RunResult { state, outcome, reason });
        self.finished_at = Some(now);
        self.wait = None;
        self.paused = false;
        if let Some(job) = self.job.take().filter(|_| self.phase == RunPhase::Steps) {
            self.attempts.push(Attempt {
                step: self.step_index,
                job: Some(job),
                state: JobState::Cancelled,
                note: None,
            });
        }
    }

    fn require_active(&self, transition: &str) -> Result<(), InvalidTransition> {
        match self.result {
            Some(_) => {
                Err(InvalidTransition(format!("run {} is {}, so it cannot be {transition}", self.id, self.state())))
            }
            None => Ok(()),
        }
    }
}
