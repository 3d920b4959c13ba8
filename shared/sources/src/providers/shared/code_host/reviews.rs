//! The authors and diff hunks of review feedback.

use std::collections::HashMap;

use beckon_domain::code_host::{PullRequestSnapshot, ReviewFeedback};
use beckon_domain::event::{Actor, Membership};
use beckon_domain::providers::TrustLevel;
use beckon_domain::util::text;

use super::actor::apply_trust_level;
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};
use crate::traits::IssueTracker;

const MAX_HUNK_LINES: usize = 20;
const MAX_HUNK_LINE_BYTES: usize = 400;

/// Replaces each author in `feedback` by the result of a permission lookup.
pub async fn confirm_authors(
    tracker: &impl IssueTracker,
    context: &ClientContext<'_>,
    pull_request: &PullRequestSnapshot,
    feedback: &mut ReviewFeedback,
) -> CallResult<()> {
    let mut comments: Vec<_> = feedback.reviews.iter_mut().map(|review| &mut review.comment).collect();
    comments.extend(feedback.threads.iter_mut().flat_map(|thread| &mut thread.comments));
    let mut confirmed_authors = HashMap::<String, Actor>::new();
    for comment in comments {
        let author = &comment.author;
        let scope = format!("{} {:?} {:?}", pull_request.repository, author.account, author.trust_level);
        if !confirmed_authors.contains_key(&scope) {
            let key = context.token_cache_key(&scope);
            let lookup = look_up_author(tracker, pull_request, author);
            confirmed_authors
                .insert(scope.clone(), context.cache.get_or_look_up_actor(&key, context.now, lookup).await?);
        }
        comment.author = confirmed_authors[&scope].clone();
    }
    Ok(())
}

/// If the connection may not read permissions, `author` keeps the trust level that it is known to have.
async fn look_up_author(
    tracker: &impl IssueTracker,
    pull_request: &PullRequestSnapshot,
    author: &Actor,
) -> CallResult<Actor> {
    if author.membership == Membership::Bot {
        return Ok(author.clone());
    }
    if author.account.id.is_empty() || author.trust_level == Some(TrustLevel::Owner) {
        return Ok(apply_trust_level(author, TrustLevel::Anyone));
    }
    match tracker.resolve_membership(author, (&pull_request.ticket).into()).await {
        Err(CallError::Rejected(_)) => Ok(apply_trust_level(author, TrustLevel::Anyone)),
        result => result.map_err(CallError::for_read_only_call),
    }
}

/// Keeps the header of `hunk` and its last [`MAX_HUNK_LINES`] lines, which end with the line that was commented on.
pub fn shorten_hunk(hunk: &str) -> String {
    let mut lines: Vec<_> = hunk.lines().map(str::to_owned).collect();
    if lines.len() > MAX_HUNK_LINES + 1 {
        lines.splice(1..lines.len() - MAX_HUNK_LINES, ["[…]".to_owned()]);
    }
    for line in &mut lines {
        text::truncate(line, MAX_HUNK_LINE_BYTES);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_hunk_keeps_its_header_and_its_end() {
        let hunk = (1..=100).fold("@@ -0,0 +1,100 @@".to_owned(), |hunk, number| format!("{hunk}\n+{number}"));
        let shortened = shorten_hunk(&hunk);
        assert!(shortened.starts_with("@@ -0,0 +1,100 @@\n[…]\n+81\n") && shortened.ends_with("+100"), "{shortened}");
    }
}
