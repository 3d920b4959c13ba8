//! A job's lease: granting, starting, renewing, completing, releasing and expiring it.
//!
//! Every lease has a higher epoch than the previous one, and every call from a runner names its epoch. A runner that
//! was disconnected can therefore change nothing after its lease has been superseded.

use std::time::Duration;

use super::{InvalidJobTransition, Job, JobResult, JobState, QuestionAnswer, ReviewState, Verdict};
use crate::Time;
use crate::util::text;

/// A lease that is not started within this time returns to the queue, which covers a lost lease response.
const START_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_QUESTIONS: usize = 5;

/// After this many leases to publish a job's commits have ended with no result, the push counts as failed.
const MAX_LOST_PUBLISH_COUNT: u32 = 3;

/// The fencing token with which a runner proves that it holds a job's lease.
#[derive(Clone, Copy, Debug)]
pub struct Fence<'a> {
    pub agent: &'a str,
    pub epoch: u32,
}

impl Job {
    pub fn lease(&mut self, agent: &str, now: Time, lease_duration: Duration) -> Result<(), InvalidJobTransition> {
        if !self.is_ready() {
            return Err(InvalidJobTransition::State(self.state));
        }
        self.epoch += 1;
        self.agent = Some(agent.to_owned());
        self.lease_until = Some(now + lease_duration.min(START_TIMEOUT));
        Ok(())
    }

    /// Repeating a start only renews the lease.
    pub fn start(&mut self, fence: Fence<'_>, now: Time, lease_duration: Duration) -> Result<(), InvalidJobTransition> {
        self.check_fence(fence)?;
        if self.state == JobState::Queued {
            self.state = JobState::Running;
            self.started_at.get_or_insert(now);
        }
        self.heartbeat(fence, now, lease_duration)
    }

    pub fn heartbeat(
        &mut self,
        fence: Fence<'_>,
        now: Time,
        lease_duration: Duration,
    ) -> Result<(), InvalidJobTransition> {
        self.check_fence(fence)?;
        self.require_state(JobState::Running)?;
        // The lease is never shortened, even if `lease_seconds` has changed since it was granted.
        self.lease_until = self.lease_until.max(Some(now + lease_duration));
        Ok(())
    }

    /// A repeated completion keeps the first result. A question or a review expires after `wait_timeout`.
    pub fn complete(
        &mut self,
        fence: Fence<'_>,
        mut result: JobResult,
        now: Time,
        wait_timeout: Duration,
    ) -> Result<(), InvalidJobTransition> {
        // The first completion may have queued the job for publishing, which clears its agent.
        if self.is_approved() && self.epoch == fence.epoch && self.agent.is_none() {
            return Ok(());
        }
        self.check_fence(fence)?;
        if matches!(self.state, JobState::Succeeded | JobState::Failed | JobState::NeedsInput | JobState::NeedsReview) {
            return Ok(());
        }
        self.require_state(JobState::Running)?;
        self.lease_until = None;
        match (result.verdict, result.question.take()) {
            _ if self.is_approved() => self.record_publish_result(result, now),
            (Verdict::NeedsInput, Some(question)) if self.questions.len() < MAX_QUESTIONS => {
                text::truncate(&mut result.summary, 4 * 1024);
                self.questions.push(QuestionAnswer {
                    progress: result.summary,
                    question,
                    answer: None,
                    until: now + wait_timeout,
                });
                self.state = JobState::NeedsInput;
            }
            (Verdict::NeedsInput, _) => self.fail(format!("It asked more than {MAX_QUESTIONS} questions."), now),
            (Verdict::Succeeded, _) => self.submit_result(result, now, now + wait_timeout),
            (Verdict::Failed, _) => {
                self.finish(JobState::Failed, now);
                self.result = Some(result);
            }
        }
        Ok(())
    }

    /// Whether `result` is finished work from an attempt that the server had already ended, because its lease expired
    /// or it reached a spend cap. A failure after a cap is only the effect of stopping the agent.
    pub fn is_late_result(&self, fence: Fence<'_>, result: &JobResult) -> bool {
        self.check_fence(fence).is_ok()
            && (self.state == JobState::Lost || (self.is_cancelled_at_spend_cap() && result.verdict != Verdict::Failed))
    }

    pub fn holds_running_lease(&self, fence: Fence<'_>) -> bool {
        self.state == JobState::Running && self.check_fence(fence).is_ok()
    }

    /// Returns the job to `running`, so that [`Job::complete`] accepts a late result.
    pub fn reopen(&mut self) {
        self.state = JobState::Running;
        self.finished_at = None;
        self.result = None;
    }

    /// Ends the lease of a runner that has stopped without a result.
    pub fn release(&mut self, fence: Fence<'_>, now: Time) -> Result<(), InvalidJobTransition> {
        self.check_fence(fence)?;
        self.end_lease("Its runner stopped it before it had a result.", now);
        Ok(())
    }

    /// When the lease, or the wait for an answer or a review, expires.
    pub fn get_deadline(&self) -> Option<Time> {
        self.lease_until.or(match self.state {
            JobState::NeedsInput => self.questions.last().map(|question| question.until),
            JobState::NeedsReview => self.review.as_ref().map(|review| review.until),
            _ => None,
        })
    }

    /// Moves the deadline of a started lease to at least `lease_expiry`, or that of a wait to at least `wait_expiry`.
    pub fn extend_deadline(&mut self, lease_expiry: Time, wait_expiry: Time) {
        let deadline = match self.state {
            JobState::Queued => None,
            JobState::NeedsInput => self.questions.last_mut().map(|question| (&mut question.until, wait_expiry)),
            JobState::NeedsReview => self.review.as_mut().map(|review| (&mut review.until, wait_expiry)),
            _ => self.lease_until.as_mut().map(|until| (until, lease_expiry)),
        };
        if let Some((deadline, earliest)) = deadline {
            *deadline = earliest.max(*deadline);
        }
    }

    /// Ends the lease, or the wait for an answer or a review, if its deadline has passed.
    pub fn expire(&mut self, now: Time) {
        if self.get_deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        if let Some(question) = self.get_open_question() {
            self.fail(format!("Its question was not answered within `wait_hours`: {question}"), now);
        } else if self.state == JobState::NeedsReview {
            _ = self.decide_review(ReviewState::Expired, None, None, now);
        } else {
            self.end_lease("Its runner sent no heartbeat or result for `lease_seconds`.", now);
        }
    }

    fn fail(&mut self, summary: String, now: Time) {
        self.finish(JobState::Failed, now);
        self.result = Some(JobResult::new(Verdict::Failed, summary));
    }

    fn end_lease(&mut self, reason: &str, now: Time) {
        self.lease_until = None;
        match self.state {
            JobState::Queued => self.agent = None,
            JobState::Running if self.is_approved() => self.retry_publishing(now),
            JobState::Running => {
                self.finish(JobState::Lost, now);
                self.result = Some(JobResult::new(Verdict::Failed, reason));
            }
            _ => {}
        }
    }

    /// Publishing is idempotent, so it is queued again, up to a limit.
    fn retry_publishing(&mut self, now: Time) {
        self.lost_publish_count += 1;
        if self.lost_publish_count < MAX_LOST_PUBLISH_COUNT {
            self.state = JobState::Queued;
            self.agent = None;
            return;
        }
        self.lost_publish_count = 0;
        let summary = format!("{MAX_LOST_PUBLISH_COUNT} runners in a row stopped before they had pushed the commits.");
        self.record_publish_result(JobResult::new(Verdict::Failed, summary), now);
    }

    pub(super) fn check_fence(&self, fence: Fence<'_>) -> Result<(), InvalidJobTransition> {
        let is_lease_holder = self.agent.as_deref() == Some(fence.agent) && self.epoch == fence.epoch;
        is_lease_holder.ok_or(InvalidJobTransition::Superseded { epoch: fence.epoch, current_epoch: self.epoch })
    }
}
