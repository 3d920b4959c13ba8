//! Reads a pull request's reviews and its unresolved threads.

use beckon_domain::code_host::{PullRequestSnapshot, ReviewComment, ReviewFeedback, ReviewThread, SubmittedReview};
use serde_json::{Value, json};

use super::client::Client;
use super::graphql::build_repository_variables;
use super::types::{parse_actor, parse_author_association, parse_review_verdict};
use crate::common::json::JsonExt;
use crate::common::rest::ignore_not_found;
use crate::error::{CallError, CallResult};
use crate::providers::shared::code_host;

const MAX_PAGES: usize = 30;

const THREADS_QUERY: &str = "query ReviewThreads($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 50, after: $cursor) {
      pageInfo { hasNextPage endCursor }
      nodes { id isResolved path line originalLine comments(first: 50) { ...Comments } }
    }
  } }
}";

const THREAD_COMMENTS_QUERY: &str = "query ThreadComments($id: ID!, $cursor: String) {
  node(id: $id) { ... on PullRequestReviewThread { comments(first: 100, after: $cursor) { ...Comments } } }
}";

const COMMENTS_FRAGMENT: &str = "fragment Comments on PullRequestReviewCommentConnection {
  pageInfo { hasNextPage endCursor }
  nodes {
    fullDatabaseId body diffHunk state authorAssociation
    author { __typename login ... on User { databaseId } ... on Bot { databaseId } }
  }
}";

impl Client<'_> {
    /// The authors' trust levels are lower bounds.
    pub async fn list_review_feedback(&self, pull_request: &PullRequestSnapshot) -> CallResult<ReviewFeedback> {
        let PullRequestSnapshot { repository, number, .. } = pull_request;
        let reviews = ignore_not_found(self.list(repository, &format!("/pulls/{number}/reviews")).await)?;
        let reviews = reviews.unwrap_or_default().iter().filter_map(parse_review).collect();
        let mut variables = build_repository_variables(repository);
        variables["number"] = json!(number);
        let pointer = "/repository/pullRequest/reviewThreads";
        let nodes = ignore_not_found(self.list_nodes(repository, THREADS_QUERY, variables, pointer).await)?;
        let mut threads = Vec::new();
        // A webhook does not say that its comment is in a resolved thread, so a mention there is a request too.
        let is_relevant = |thread: &&Value| {
            let last_comment = thread["comments"]["nodes"].array_or_empty().last();
            thread["isResolved"] == false
                || last_comment.is_some_and(|comment| comment["body"].str_or_empty().contains('@'))
        };
        for thread in nodes.unwrap_or_default().iter().filter(is_relevant) {
            let mut comments = thread["comments"]["nodes"].array_or_empty().to_vec();
            if let Some(cursor) = get_next_cursor(&thread["comments"]) {
                let variables = json!({"id": thread["id"], "cursor": cursor});
                comments.extend(self.list_nodes(repository, THREAD_COMMENTS_QUERY, variables, "/node/comments").await?);
            }
            threads.extend(parse_thread(thread, &comments));
        }
        Ok(ReviewFeedback { reviews, threads })
    }

    /// Reads every page of the connection at the JSON `pointer` in the result of `query`.
    async fn list_nodes(
        &self,
        repository: &str,
        query: &str,
        mut variables: Value,
        pointer: &str,
    ) -> CallResult<Vec<Value>> {
        let query = format!("{query}\n{COMMENTS_FRAGMENT}");
        let mut nodes = Vec::new();
        for _ in 0..MAX_PAGES {
            let data = self.send_graphql(repository, &query, variables.clone()).await?.into_complete_data()?;
            let connection = data.pointer(pointer).unwrap_or(&Value::Null);
            nodes.extend_from_slice(connection["nodes"].array_or_empty());
            let Some(cursor) = get_next_cursor(connection) else { return Ok(nodes) };
            variables["cursor"] = cursor.into();
        }
        Err(CallError::Rejected(format!("the pull request has more than {} review threads or replies", nodes.len())))
    }
}

fn get_next_cursor(connection: &Value) -> Option<&str> {
    connection["pageInfo"]["endCursor"].as_str().filter(|_| connection["pageInfo"]["hasNextPage"] == true)
}

fn parse_review(review: &Value) -> Option<SubmittedReview> {
    let comment = ReviewComment {
        id: format!("review-{}", review["id"].to_valid_id()?),
        author: parse_actor(&review["user"], parse_author_association(review)),
        body: review["body"].scalar_to_string(),
    };
    Some(SubmittedReview { verdict: parse_review_verdict(review)?, comment })
}

/// A reply is posted to the REST id of the thread's first comment. An outdated thread has only its original line.
fn parse_thread(thread: &Value, nodes: &[Value]) -> Option<ReviewThread> {
    // A personal token also reads its owner's unsubmitted comments.
    let comments: Vec<_> = nodes.iter().filter(|node| node["state"] != "PENDING").filter_map(parse_comment).collect();
    Some(ReviewThread {
        id: comments.first()?.id.clone(),
        is_resolved: thread["isResolved"] == true,
        path: thread["path"].as_str().map(str::to_owned),
        line: thread["line"].as_u64().or(thread["originalLine"].as_u64()),
        hunk: code_host::shorten_hunk(nodes.first()?["diffHunk"].str_or_empty()),
        comments,
    })
}

/// GraphQL omits the `[bot]` suffix that a bot's login has in REST and in webhooks.
fn parse_comment(node: &Value) -> Option<ReviewComment> {
    let author = &node["author"];
    let mut login = author["login"].scalar_to_string();
    if author["__typename"] == "Bot" && !login.ends_with("[bot]") {
        login.push_str("[bot]");
    }
    let user = json!({"login": login, "id": author["databaseId"], "type": author["__typename"]});
    let trust_level = parse_author_association(&json!({"author_association": node["authorAssociation"]}));
    Some(ReviewComment {
        id: node["fullDatabaseId"].to_valid_id()?,
        author: parse_actor(&user, trust_level),
        body: node["body"].scalar_to_string(),
    })
}

#[cfg(test)]
mod tests {
    use beckon_domain::event::Membership;

    use super::*;

    #[test]
    fn outdated_thread_has_its_original_line_and_no_pending_comment() {
        let thread = json!({"path": "a.rs", "line": null, "originalLine": 7});
        let nodes = [
            json!({"fullDatabaseId": "5000000001", "diffHunk": "@@ -7 +7 @@\n+a", "state": "SUBMITTED",
                   "author": {"__typename": "Bot", "login": "linter"}}),
            json!({"fullDatabaseId": "5000000002", "state": "SUBMITTED", "author": null}),
            json!({"fullDatabaseId": "5000000003", "state": "PENDING"}),
        ];
        let parsed = parse_thread(&thread, &nodes).unwrap();
        assert_eq!((&*parsed.id, parsed.line, &*parsed.hunk), ("5000000001", Some(7), "@@ -7 +7 @@\n+a"));
        let authors: Vec<_> =
            parsed.comments.iter().map(|comment| (&*comment.author.account.id, comment.author.membership)).collect();
        assert_eq!(authors, [("linter[bot]", Membership::Bot), ("", Membership::Unknown)]);
        assert_eq!(parse_thread(&thread, &nodes[2..]), None);
    }

    #[test]
    fn pending_and_dismissed_reviews_are_omitted() {
        let is_parsed = |state: &str| parse_review(&json!({"id": 1, "state": state})).is_some();
        assert_eq!(["CHANGES_REQUESTED", "PENDING", "DISMISSED"].map(is_parsed), [true, false, false]);
    }
}
