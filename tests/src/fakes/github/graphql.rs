//! The parts of GitHub's GraphQL API that REST lacks: review threads, and marking a draft as ready.

use serde_json::{Value, json};

use super::json::{
    FIRST_COMMENT_ID, FIRST_REVIEW_ID, build_check_suite, build_comment, format_status_state, get_association,
};
use super::{APP, GitHub};
use crate::fakes::code_host::{Comment, IssueState, Repository};
use crate::fakes::graphql::execute_request;
use crate::fakes::server::{FakeRequest, to_text};

fn build_error(kind: &str, message: &str) -> Value {
    json!({"type": kind, "message": message})
}

/// A bot's login has no `[bot]` suffix here.
fn build_thread_comment(repository: &Repository, comment: &Comment) -> Value {
    let (rest_json, author) = (build_comment(repository, comment), comment.author);
    let review = comment.review_index.map(|index| json!({"fullDatabaseId": (FIRST_REVIEW_ID + index).to_string()}));
    json!({
        "fullDatabaseId": (FIRST_COMMENT_ID + comment.index).to_string(), "body": comment.body, "state": "SUBMITTED",
        "url": rest_json["html_url"], "createdAt": comment.created_at, "diffHunk": rest_json["diff_hunk"],
        "authorAssociation": get_association(author), "pullRequestReview": review,
        "author": {
            "__typename": rest_json["user"]["type"], "login": author.login.trim_end_matches("[bot]"),
            "databaseId": author.id,
        },
    })
}

/// Returns `None` unless `first` is on the diff. A thread is outdated, and has no `line`, once its file has changed.
fn build_thread(repository: &Repository, first: &Comment) -> Option<Value> {
    let position = first.position.as_ref()?;
    let read_file = |sha| repository.read_files(sha).remove(&position.path);
    let is_outdated = read_file(&position.head) != read_file(&repository.get_pull_request(first.issue_number).head);
    let comments = repository.list_thread_comments(first.index);
    Some(json!({
        "__typename": "PullRequestReviewThread", "id": format!("PRRT_{}_{}", repository.id, first.index),
        "isResolved": first.is_resolved, "isOutdated": is_outdated, "path": position.path,
        "line": (!is_outdated).then_some(position.line), "originalLine": position.line,
        "comments": Vec::from_iter(comments.map(|comment| build_thread_comment(repository, comment))),
    }))
}

fn build_pull_request(repository: &Repository, number: u64) -> Option<Value> {
    let pull = repository.find_issue(number)?.pull_request.as_ref()?;
    let threads = repository.list_threads(number).filter_map(|first| build_thread(repository, first));
    Some(json!({
        "__typename": "PullRequest", "id": format!("PR_{}_{number}", repository.id), "isDraft": pull.is_draft,
        "reviewThreads": Vec::from_iter(threads),
    }))
}

fn build_commit(repository: &Repository, sha: &str) -> Value {
    let statuses = repository.list_latest_checks(|check| check.sha == sha && check.is_commit_status);
    let contexts = Vec::from_iter(statuses.iter().map(
        |status| json!({"state": format_status_state(status.state).to_uppercase(), "createdAt": status.updated_at}),
    ));
    let first_checks = repository.list_suites().filter(|first| first.sha == sha);
    let suites = first_checks.filter_map(|first| build_check_suite(repository, first)).map(|suite| {
        let status = to_text(&suite["status"]).to_uppercase();
        json!({"status": status, "updatedAt": suite["updated_at"], "app": {"slug": "github-actions"}})
    });
    let status = (!contexts.is_empty()).then(|| json!({"contexts": contexts}));
    json!({"oid": sha, "status": status, "checkSuites": Vec::from_iter(suites)})
}

/// The connection of open pull requests, each with only its last commit.
fn list_open_pull_requests(repository: &Repository) -> Value {
    let pulls = repository.list_pull_requests().rev().filter(|(issue, _)| issue.state == IssueState::Open);
    Value::from_iter(pulls.map(|(_, pull)| {
        let commits = [json!({"commit": build_commit(repository, &pull.head)})];
        json!({"headRefName": pull.branch, "isCrossRepository": pull.is_fork, "commits": commits})
    }))
}

impl GitHub {
    pub(super) fn handle_graphql_request(&mut self, request: &FakeRequest<'_>) -> Value {
        execute_request(&request.body, &mut |parent, field, arguments| {
            let value = match field {
                "repository" => {
                    let name = format!("{}/{}", to_text(&arguments["owner"]), to_text(&arguments["name"]));
                    self.find_repository_index(&name).ok().map(|index| json!({"repository index": index}))
                }
                "pullRequest" => {
                    arguments["number"].as_u64().and_then(|number| build_pull_request(self.get_parent(parent), number))
                }
                "pullRequests" => Some(list_open_pull_requests(self.get_parent(parent))),
                "node" => self.parse_node_id(&arguments["id"], "PRRT_").and_then(|(index, thread_index)| {
                    let repository = &self.repositories[index];
                    build_thread(repository, repository.comments.get(thread_index as usize)?)
                }),
                "markPullRequestReadyForReview" => self.mark_ready(&arguments["input"]["pullRequestId"], request)?,
                _ => return Err(json!({"message": format!("Field '{field}' is not in the fake's schema")})),
            };
            value.ok_or_else(|| build_error("NOT_FOUND", &format!("Could not resolve {field} with {arguments}")))
        })
    }

    fn get_parent(&self, parent: &Value) -> &Repository {
        &self.repositories[parent["repository index"].as_u64().unwrap() as usize]
    }

    /// Returns the index of the node's repository, and the node's number within it.
    fn parse_node_id(&self, id: &Value, prefix: &str) -> Option<(usize, u64)> {
        let (repository_id, number) = id.as_str()?.strip_prefix(prefix)?.split_once('_')?;
        let index = self.repositories.iter().position(|repository| repository.id.to_string() == repository_id)?;
        Some((index, number.parse().ok()?))
    }

    fn mark_ready(&mut self, id: &Value, request: &FakeRequest<'_>) -> Result<Option<Value>, Value> {
        let Some((index, number)) = self.parse_node_id(id, "PR_") else { return Ok(None) };
        if !self.has_permission(request.credential, &self.repositories[index].name, "pull_requests", true) {
            return Err(build_error("FORBIDDEN", "Resource not accessible by integration"));
        }
        let repository = &mut self.repositories[index];
        repository.now = request.now;
        repository.mark_ready(APP, number);
        Ok(Some(json!({"pullRequest": build_pull_request(repository, number)})))
    }
}
