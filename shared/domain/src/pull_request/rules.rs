//! Which events a pull request's owner handles itself, so that a rule must not start a second job for them.

use super::feedback::asks_for_changes;
use super::{Owner, PullRequest};
use crate::config::Config;
use crate::event::{Event, ReviewVerdict};
use crate::providers::EventKind;

impl PullRequest {
    /// The message for the log of a rule that matches `event`, if a follow-up covers that event.
    pub fn describe_handling(&self, event: &Event, config: &Config) -> Option<String> {
        let policy = config.get_pull_request_policy(self.workspace.as_ref());
        let body = event.comment.as_ref().map_or("", |comment| comment.body.trim());
        let is_review = match event.verdict {
            // Its content is in its threads.
            Some(ReviewVerdict::Commented) if body.is_empty() => true,
            Some(verdict) => asks_for_changes(verdict, body, &config.settings.handle),
            None => event.comment.as_ref().is_some_and(|comment| comment.resolvable),
        };
        let subject = if event.kind == EventKind::ChecksFailed && policy.fixes_checks() {
            "failed checks"
        } else if is_review && policy.addresses_reviews() && policy.trusts_reviewer(&event.actor) {
            "reviews"
        } else {
            return None;
        };
        let owner = match self.owner {
            Owner::Run(id) => format!("Run {id}"),
            Owner::Job(id) => format!("Job {id}"),
        };
        self.is_open().then(|| format!("{owner} owns this pull request, and handles its {subject}."))
    }
}
