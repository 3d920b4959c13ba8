//! Reads a merge request's reviews, which GitLab records as system notes, and its unresolved threads.

use std::collections::HashMap;

use beckon_domain::code_host::{PullRequestSnapshot, ReviewComment, ReviewFeedback, ReviewThread, SubmittedReview};
use beckon_domain::event::ReviewVerdict;
use beckon_domain::providers::TrustLevel;
use beckon_domain::util::time::MINUTE;
use serde_json::Value;

use super::client::Client;
use super::diff::find_hunk;
use super::types::parse_actor;
use crate::common::json::JsonExt;
use crate::common::rest::ignore_not_found;
use crate::error::CallResult;
use crate::providers::shared::code_host;

/// The diffs of at most this many versions of a merge request are read for hunks.
const MAX_COMPARISONS: usize = 10;

impl Client<'_> {
    /// The authors' trust levels are lower bounds.
    pub async fn list_review_feedback(&self, pull_request: &PullRequestSnapshot) -> CallResult<ReviewFeedback> {
        let project = Self::project_path(&pull_request.repository)?;
        let path = format!("{project}/merge_requests/{}/discussions", pull_request.number);
        let discussions = ignore_not_found(self.list(&path).await)?.unwrap_or_default();
        let mut comparisons = HashMap::new();
        let mut threads = Vec::new();
        // The newest threads come first, so that they are the ones that get a hunk.
        for discussion in discussions.iter().rev() {
            let Some(mut thread) = parse_thread(discussion) else { continue };
            let position = &discussion["notes"][0]["position"];
            if let Some((base, head)) = position["base_sha"].to_valid_id().zip(position["head_sha"].to_valid_id()) {
                let path = format!("{project}/repository/compare?from={base}&to={head}");
                if !comparisons.contains_key(&path) && comparisons.len() < MAX_COMPARISONS {
                    // A diff can be too large to read, and a thread is usable without its hunk.
                    comparisons.insert(path.clone(), self.get(&path).await.unwrap_or_default());
                }
                let hunk = comparisons.get(&path).and_then(|comparison| find_hunk(comparison, position));
                thread.hunk = code_host::shorten_hunk(&hunk.unwrap_or_default());
            }
            threads.push(thread);
        }
        threads.reverse();
        Ok(ReviewFeedback { reviews: parse_reviews(&discussions), threads })
    }
}

/// Internal notes are omitted, because the commits and replies that they lead to are visible to more users.
fn is_public_comment(note: &Value) -> bool {
    note["system"] != true && note["internal"] != true && note["confidential"] != true
}

fn parse_comment(note: &Value) -> Option<ReviewComment> {
    let author = parse_actor(&note["author"], TrustLevel::Anyone);
    Some(ReviewComment { id: note["id"].to_valid_id()?, author, body: note["body"].scalar_to_string() })
}

/// `None` unless `discussion` is an unresolved thread. The result has no hunk.
fn parse_thread(discussion: &Value) -> Option<ReviewThread> {
    let notes: Vec<_> = discussion["notes"].array_or_empty().iter().filter(|note| is_public_comment(note)).collect();
    let is_unresolved = notes.iter().any(|note| note["resolvable"] == true && note["resolved"] != true);
    let position = &notes.first().filter(|_| is_unresolved)?["position"];
    Some(ReviewThread {
        is_resolved: false,
        id: discussion["id"].to_valid_id()?,
        path: position["new_path"].as_str().or(position["old_path"].as_str()).map(str::to_owned),
        line: position["new_line"].as_u64().or(position["old_line"].as_u64()),
        hunk: String::new(),
        comments: notes.into_iter().filter_map(parse_comment).collect(),
    })
}

/// A review's summary is a separate comment, which GitLab creates just before the review's system note.
fn parse_reviews(discussions: &[Value]) -> Vec<SubmittedReview> {
    let mut reviews = Vec::<SubmittedReview>::new();
    let mut last_comments = HashMap::new();
    for note in discussions.iter().map(|discussion| &discussion["notes"][0]) {
        let Some(comment) = parse_comment(note) else { continue };
        let author_id = &note["author"]["id"];
        let verdict = match comment.body.as_str() {
            _ if note["system"] != true => {
                if is_public_comment(note) && note["position"].is_null() {
                    last_comments.insert(author_id, note);
                }
                continue;
            }
            "requested changes" => ReviewVerdict::ChangesRequested,
            "approved this merge request" => ReviewVerdict::Approved,
            "left review comments" => ReviewVerdict::Commented,
            "unapproved this merge request" => {
                reviews.retain(|review| {
                    review.verdict != ReviewVerdict::Approved || review.comment.author != comment.author
                });
                continue;
            }
            _ => continue,
        };
        let submitted_at = note["created_at"].parse_time();
        let is_summary = |summary: &&Value| summary["created_at"].parse_time().map(|at| at + MINUTE) >= submitted_at;
        let summary = last_comments.remove(author_id).filter(is_summary);
        let body = summary.map(|summary| summary["body"].scalar_to_string()).unwrap_or_default();
        reviews.push(SubmittedReview { verdict, comment: ReviewComment { body, ..comment } });
    }
    reviews
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_discussion(id: u64, minute: u32, is_system: bool, body: &str) -> Value {
        let created_at = format!("2027-01-09T00:{minute:02}:00Z");
        let author = json!({"id": 5, "username": "ana"});
        json!({"notes": [{"id": id, "system": is_system, "body": body, "author": author, "created_at": created_at}]})
    }

    #[test]
    fn reviews_come_from_system_notes_with_their_summaries() {
        let reviews = parse_reviews(&[
            build_discussion(1, 0, false, "requested changes"),
            build_discussion(2, 10, true, "left review comments"),
            build_discussion(3, 20, true, "approved this merge request"),
            build_discussion(4, 30, false, "Round once."),
            build_discussion(5, 30, true, "requested changes"),
            build_discussion(6, 30, true, "unapproved this merge request"),
        ]);
        let summaries: Vec<_> =
            reviews.iter().map(|review| (&*review.comment.id, review.verdict, &*review.comment.body)).collect();
        assert_eq!(
            summaries,
            [("2", ReviewVerdict::Commented, ""), ("5", ReviewVerdict::ChangesRequested, "Round once.")]
        );
    }

    #[test]
    fn only_public_unresolved_discussions_are_threads() {
        let is_thread = |note: Value| parse_thread(&json!({"id": "abc", "notes": [note]})).is_some();
        assert!(is_thread(json!({"id": 1, "resolvable": true, "resolved": false})));
        assert!(!is_thread(json!({"id": 1, "resolvable": true, "resolved": true})));
        assert!(!is_thread(json!({"id": 1, "resolvable": true, "resolved": false, "internal": true})));
        assert!(!is_thread(json!({"id": 1, "resolvable": false})));
    }
}
