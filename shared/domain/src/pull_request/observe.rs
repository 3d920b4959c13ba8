//! Applying the code host's current state to a pull request, and deciding what to do about it.

use std::time::Duration;

use super::feedback::{Feedback, FeedbackCapacity, ReviewSelection};
use super::{ChecksSummary, PullRequest, strip_ticket};
use crate::Time;
use crate::code_host::{Check, CheckState, PullRequestSnapshot, ReviewFeedback};
use crate::config::resources::PullRequestPolicy;
use crate::ticket::Named;
use crate::util::text;

/// A head with no checks after this long has none.
const CHECKS_START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a failed check waits for the result of the same check on the base branch.
const BASE_CHECKS_TIMEOUT: Duration = Duration::from_mins(10);
const OWNER_ENDED_REASON: &str = "Its run or job has ended, so it gets no follow-ups.";
const MAX_HANDLED_COMMENTS: usize = 1000;
/// Further failed checks of one head are ignored, which bounds the record.
const MAX_FAILED_CHECKS: usize = 30;
const MAX_CHECK_NAME_BYTES: usize = 120;

/// What the run or job that owns a pull request can do about it now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerStatus {
    /// It can start a follow-up.
    Ready,
    /// Its follow-up has not been leased yet, so that job can take more feedback.
    FollowUpQueued(FeedbackCapacity),
    /// It is paused, or one of its jobs is working.
    Busy,
    /// It was cancelled or has failed, so only the pull request's state is tracked.
    Ended,
}

#[derive(Clone, Debug, Default)]
pub struct Details {
    pub checks: Vec<Check>,
    /// Needed only if [`PullRequest::needs_base_checks`].
    pub base_checks: Vec<Check>,
    pub reviews: ReviewFeedback,
    /// Needed only for a head that the pull request does not know.
    pub is_head_by_bot: bool,
    /// When the sync began to read from the code host.
    pub read_at: Time,
}

#[derive(Clone, Copy)]
pub struct SyncContext<'a> {
    pub policy: &'a PullRequestPolicy,
    pub owner: OwnerStatus,
    /// The connection's dedicated account, whose comments are Beckon's.
    pub own_account: Option<&'a Named>,
    /// The name that people mention Beckon by.
    pub handle: &'a str,
    pub now: Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    /// For a new follow-up job, or for the queued one.
    pub feedback: Option<Feedback>,
    pub marks_ready: bool,
    /// Why a person is needed. Each is reported once.
    pub notices: Vec<String>,
}

impl PullRequest {
    /// `details` is `None` if the sync did not read them.
    pub fn observe(
        &mut self,
        snapshot: &PullRequestSnapshot,
        details: Option<&Details>,
        context: SyncContext<'_>,
    ) -> Decision {
        let now = context.now;
        self.apply_snapshot(snapshot, now);
        if context.owner == OwnerStatus::Ended {
            self.stop_reason = Some(OWNER_ENDED_REASON.to_owned());
        } else {
            self.stop_reason.take_if(|reason| reason == OWNER_ENDED_REASON);
        }
        let mut decision = Decision::default();
        if let Some(details) = details.filter(|_| self.is_open()) {
            self.apply_details(details, now);
            if matches!(context.owner, OwnerStatus::Ready | OwnerStatus::FollowUpQueued(_)) {
                decision = self.decide(details, context);
            }
        }
        self.schedule.schedule_next(now);
        decision
    }

    fn apply_snapshot(&mut self, snapshot: &PullRequestSnapshot, now: Time) {
        if snapshot.head != self.head {
            self.head.clone_from(&snapshot.head);
            self.head_seen_at = now;
            self.checks = ChecksSummary::Pending;
            self.schedule.changed_at = now;
        }
        if snapshot.updated_at != self.schedule.host_updated_at {
            self.schedule.host_updated_at = snapshot.updated_at;
            self.schedule.changed_at = now;
        }
        if snapshot.state != self.state {
            self.state = snapshot.state;
            self.finished_at = (!self.is_open()).then_some(now);
        }
        self.repository.clone_from(&snapshot.repository);
        self.host_ticket = strip_ticket(&snapshot.ticket);
        self.base_branch.clone_from(&snapshot.base_branch);
        self.base_identity = snapshot.base_identity.clone();
        self.is_draft = snapshot.is_draft;
        self.was_ready |= !snapshot.is_draft;
        self.has_conflicts = snapshot.has_conflicts;
        let unknown_since = self.schedule.conflicts_unknown_since.unwrap_or(now);
        self.schedule.conflicts_unknown_since = snapshot.has_conflicts.is_none().then_some(unknown_since);
        self.schedule.error = None;
        self.schedule.failing_since = None;
        self.schedule.is_failure_reported = false;
    }

    fn apply_details(&mut self, details: &Details, now: Time) {
        let sha = self.head.clone();
        if !self.knows_head(&sha) {
            self.add_head(&sha).is_exempt = !details.is_head_by_bot;
            if !details.is_head_by_bot {
                self.reset_attempts();
            }
        }
        let checks = summarize_checks(&details.checks, now.since(self.head_seen_at));
        if checks != self.checks {
            self.checks = checks;
            self.schedule.changed_at = now;
            // A person has rerun the checks, or has fixed their cause elsewhere.
            if checks == ChecksSummary::Passed && self.has_conflicts != Some(true) {
                self.base_failures.clear();
                self.stop_reason = None;
            }
        }
        self.schedule.details_read_at = details.read_at;
    }

    /// Whether `checks` have all ended, with a failure on `sha` that has not been handled.
    pub fn needs_base_checks(&self, sha: &str, checks: &[Check]) -> bool {
        !self.list_new_failures(sha, checks).is_empty()
    }

    fn list_new_failures<'a>(&self, sha: &str, checks: &'a [Check]) -> Vec<&'a Check> {
        if checks.iter().any(|check| check.state == CheckState::Pending) {
            return Vec::new();
        }
        let handled = self.heads.iter().find(|head| head.sha == sha).map_or(&[][..], |head| &head.handled_checks);
        let failures = checks.iter().filter(|check| check.state == CheckState::Failed);
        let new_failures = failures.filter(|check| !handled.contains(&format_check_name(check)));
        new_failures.take(MAX_FAILED_CHECKS.saturating_sub(handled.len())).collect()
    }

    fn decide(&mut self, details: &Details, context: SyncContext<'_>) -> Decision {
        let policy = context.policy;
        let mut decision = Decision::default();
        let sha = self.head.clone();
        let mut reviews = ReviewSelection::new(&details.reviews, &self.handled_comments, context);
        if reviews.is_by_person {
            self.reset_attempts();
            reviews = ReviewSelection::new(&details.reviews, &self.handled_comments, context);
        }
        let mut feedback = Feedback::default();
        if policy.fixes_checks() {
            decision.notices.extend(self.select_failed_checks(details, &mut feedback, context.now));
        }
        feedback.has_conflict =
            policy.resolves_conflicts() && self.has_conflicts == Some(true) && !self.add_head(&sha).is_conflict_handled;
        let capacity = match context.owner {
            OwnerStatus::FollowUpQueued(capacity) => capacity,
            _ => FeedbackCapacity::FULL,
        };
        let mut handled_comments = reviews.list_review_ids();
        if reviews.asks_for_changes {
            handled_comments.extend(match policy.addresses_reviews() {
                true => feedback.add_reviews(&reviews, capacity),
                false => reviews.list_comment_ids(),
            });
        }

        if feedback.is_empty() {
            self.mark_comments_handled(handled_comments);
            let has_passed = matches!(self.checks, ChecksSummary::Passed | ChecksSummary::None);
            decision.marks_ready = has_passed && !self.was_ready && context.owner == OwnerStatus::Ready;
            return decision;
        }
        let is_about_head = feedback.has_conflict || !feedback.failed_checks.is_empty();
        let is_exempt = reviews.is_by_person || (is_about_head && self.add_head(&sha).is_exempt);
        if context.owner == OwnerStatus::Ready && !is_exempt {
            if self.attempts >= policy.get_max_attempts() {
                let reason = format!(
                    "It has had {} automatic follow-ups in a row, which is the limit of `max_attempts`.",
                    self.attempts
                );
                if self.stop_reason.as_ref() != Some(&reason) {
                    decision.notices.push(format!("{reason} {}", feedback.summarize(&self.base_branch)));
                    self.stop_reason = Some(reason);
                }
                return decision;
            }
            self.attempts += 1;
        }
        let head = self.add_head(&sha);
        head.is_exempt &= !is_about_head;
        head.is_conflict_handled |= feedback.has_conflict;
        head.handled_checks.extend(feedback.failed_checks.iter().map(format_check_name));
        // Threads that did not fit are new at the next sync. They must not bring back these, or a failure would repeat.
        if feedback.reviews.is_some() && feedback.threads.len() == reviews.list_comment_ids().len() {
            self.unanswered_comments.extend(handled_comments.iter().cloned());
        }
        self.mark_comments_handled(handled_comments);
        self.stop_reason = None;
        Decision { feedback: Some(feedback), ..decision }
    }

    /// Adds the new failures that the pull request caused to `feedback`. Returns a notice if others are new too.
    fn select_failed_checks(&mut self, details: &Details, feedback: &mut Feedback, now: Time) -> Option<String> {
        let sha = self.head.clone();
        let has_base_state = |check: &Check, state| {
            details.base_checks.iter().any(|base| base.state == state && base.name == check.name)
        };
        let failures = self.list_new_failures(&sha, &details.checks);
        let may_wait = now < self.schedule.changed_at + BASE_CHECKS_TIMEOUT;
        if may_wait && failures.iter().any(|check| has_base_state(check, CheckState::Pending)) {
            return None;
        }
        for check in failures {
            if has_base_state(check, CheckState::Failed) {
                feedback.base_failures.push(format_check_name(check));
            } else {
                feedback.failed_checks.push(check.clone());
            }
        }
        self.add_head(&sha).handled_checks.extend(feedback.base_failures.iter().cloned());
        let is_unreported = |name: &&String| !self.base_failures.contains(name);
        let unreported = Vec::from_iter(feedback.base_failures.iter().filter(is_unreported).cloned());
        if unreported.is_empty() {
            return None;
        }
        self.base_failures.clone_from(&feedback.base_failures);
        let names = text::format_list(&unreported);
        Some(format!("These checks also fail on {}, so Beckon does not try to fix them: {names}.", self.base_branch))
    }

    fn mark_comments_handled(&mut self, ids: Vec<String>) {
        self.handled_comments.extend(ids);
        self.handled_comments.drain(..self.handled_comments.len().saturating_sub(MAX_HANDLED_COMMENTS));
        self.unanswered_comments.retain(|id| self.handled_comments.contains(id));
    }
}

pub(super) fn format_check_name(check: &Check) -> String {
    text::to_single_line(&check.name, MAX_CHECK_NAME_BYTES)
}

fn summarize_checks(checks: &[Check], head_age: Duration) -> ChecksSummary {
    let has_state = |state| checks.iter().any(|check| check.state == state);
    if checks.is_empty() {
        if head_age >= CHECKS_START_TIMEOUT { ChecksSummary::None } else { ChecksSummary::Pending }
    } else if has_state(CheckState::Pending) {
        ChecksSummary::Pending
    } else if has_state(CheckState::Failed) {
        ChecksSummary::Failed
    } else if has_state(CheckState::Inconclusive) {
        ChecksSummary::Inconclusive
    } else {
        ChecksSummary::Passed
    }
}
