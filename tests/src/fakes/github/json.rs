//! A repository's records as GitHub's REST API and webhooks represent them.

use serde_json::{Value, json};

use super::{MAINTAINER, PRIVATE_MEMBER};
use crate::fakes::code_host::*;
use crate::fakes::server::merge_json;

// An id is the record's index plus one of these.
pub const FIRST_COMMENT_ID: usize = 500;
pub const FIRST_REVIEW_ID: usize = 900;
pub const FIRST_CHECK_ID: usize = 3000;
const FIRST_SUITE_ID: usize = 4000;

pub fn format_url(repository: &Repository, path: &str) -> String {
    format!("https://github.example/{}{path}", repository.name)
}

pub fn get_association(user: User) -> &'static str {
    match user {
        MAINTAINER => "MEMBER",
        PRIVATE_MEMBER => "CONTRIBUTOR",
        _ => "NONE",
    }
}

pub fn build_user(user: User) -> Value {
    json!({"login": user.login, "id": user.id, "type": if user.is_bot { "Bot" } else { "User" }})
}

pub fn build_repository(repository: &Repository) -> Value {
    json!({
        "id": repository.id, "full_name": repository.name, "default_branch": "main",
        "html_url": format_url(repository, ""),
    })
}

fn build_common_fields(repository: &Repository, issue: &Issue) -> Value {
    let collection = if issue.pull_request.is_some() { "pull" } else { "issues" };
    json!({
        "number": issue.number, "title": issue.title, "body": issue.body,
        "state": if issue.state == IssueState::Open { "open" } else { "closed" },
        "labels": Vec::from_iter(issue.labels.iter().map(|name| json!({"name": name}))),
        "user": build_user(issue.author), "author_association": get_association(issue.author),
        "created_at": issue.created_at, "updated_at": issue.updated_at, "closed_at": issue.closure.map(|(_, at)| at),
        "html_url": format_url(repository, &format!("/{collection}/{}", issue.number)),
    })
}

fn find_merge(issue: &Issue) -> Option<(User, beckon_domain::Time)> {
    issue.closure.filter(|_| issue.state == IssueState::Merged)
}

/// The issues API omits a pull request's branches.
pub fn build_issue(repository: &Repository, issue: &Issue) -> Value {
    let mut json = build_common_fields(repository, issue);
    if issue.pull_request.is_some() {
        json["pull_request"] = json!({"merged_at": find_merge(issue).map(|(_, at)| at)});
    }
    json
}

/// A pull request as an item of a list, which has no `merged` and no `mergeable`.
pub fn build_pull_request_summary(repository: &Repository, issue: &Issue) -> Value {
    let pull = repository.get_pull_request(issue.number);
    let head_repository = if pull.is_fork { json!({"id": 78}) } else { build_repository(repository) };
    let base_sha = repository.resolve_reference(&pull.base_branch);
    let fields = json!({
        "node_id": format!("PR_{}_{}", repository.id, issue.number), "draft": pull.is_draft,
        "merged_at": find_merge(issue).map(|(_, at)| at), "merge_commit_sha": pull.merge_commit,
        "head": {"ref": pull.branch, "sha": pull.head, "repo": head_repository},
        "base": {"ref": pull.base_branch, "sha": base_sha, "repo": build_repository(repository)},
    });
    merge_json(build_common_fields(repository, issue), fields)
}

pub fn build_pull_request(repository: &Repository, issue: &Issue) -> Value {
    let pull = repository.get_pull_request(issue.number);
    let has_conflict = repository.find_conflict_state(pull).filter(|_| issue.state == IssueState::Open);
    let mergeable_state = match has_conflict {
        None => "unknown",
        Some(true) => "dirty",
        Some(false) if pull.is_draft => "draft",
        Some(false) => "clean",
    };
    let fields = json!({
        "merged": issue.state == IssueState::Merged, "merged_by": find_merge(issue).map(|(user, _)| build_user(user)),
        "mergeable": has_conflict.map(|has_conflict| !has_conflict), "mergeable_state": mergeable_state,
    });
    merge_json(build_pull_request_summary(repository, issue), fields)
}

pub fn build_comment(repository: &Repository, comment: &Comment) -> Value {
    let (id, number) = (FIRST_COMMENT_ID + comment.index, comment.issue_number);
    let json = json!({
        "id": id, "body": comment.body, "user": build_user(comment.author),
        "author_association": get_association(comment.author),
        "created_at": comment.created_at, "updated_at": comment.created_at,
    });
    let Some(DiffPosition { path, line, head }) = &comment.position else {
        return merge_json(json, json!({"issue_url": format_url(repository, &format!("/issues/{number}"))}));
    };
    let mut fields = json!({
        "pull_request_url": format_url(repository, &format!("/pulls/{number}")),
        "html_url": format_url(repository, &format!("/pull/{number}#discussion_r{id}")),
        "pull_request_review_id": comment.review_index.map(|index| FIRST_REVIEW_ID + index),
        "path": path, "line": line, "original_line": line, "original_commit_id": head,
        "diff_hunk": repository.format_hunk(head, path, *line),
    });
    if comment.thread_index != comment.index {
        fields["in_reply_to_id"] = json!(FIRST_COMMENT_ID + comment.thread_index);
    }
    merge_json(json, fields)
}

pub fn format_review_state(state: ReviewState) -> &'static str {
    match state {
        ReviewState::Approved => "approved",
        ReviewState::ChangesRequested => "changes_requested",
        ReviewState::Commented => "commented",
    }
}

/// The API's `state` is in upper case, unlike that of a webhook.
pub fn build_review(repository: &Repository, review: &Review) -> Value {
    let id = FIRST_REVIEW_ID + review.index;
    json!({
        "id": id, "state": format_review_state(review.state).to_uppercase(), "body": review.body,
        "user": build_user(review.author), "author_association": get_association(review.author),
        "submitted_at": review.submitted_at, "commit_id": review.head,
        "html_url": format_url(repository, &format!("/pull/{}#pullrequestreview-{id}", review.issue_number)),
    })
}

fn build_progress(state: CheckState) -> Value {
    match state {
        CheckState::Pending => json!({"status": "in_progress", "conclusion": null}),
        CheckState::Passed => json!({"status": "completed", "conclusion": "success"}),
        CheckState::Failed => json!({"status": "completed", "conclusion": "failure"}),
    }
}

fn build_pull_request_references(repository: &Repository, branch: &str) -> Value {
    let build_reference = |number| {
        let pull = repository.get_pull_request(number);
        let repo = json!({"id": repository.id});
        json!({
            "number": number, "head": {"ref": pull.branch, "sha": pull.head, "repo": repo},
            "base": {"ref": pull.base_branch, "sha": repository.resolve_reference(&pull.base_branch), "repo": repo},
        })
    };
    repository.list_open_pull_requests(branch).into_iter().map(build_reference).collect()
}

/// An Actions job has no `output` text. Its failure is in its log.
pub fn build_check_run(repository: &Repository, check: &Check) -> Value {
    let id = FIRST_CHECK_ID + check.index;
    let url = format_url(repository, &format!("/actions/runs/{}/job/{id}", FIRST_SUITE_ID + check.suite_index));
    let fields = json!({
        "id": id, "name": check.name, "head_sha": check.sha, "html_url": url, "details_url": url,
        "completed_at": (check.state != CheckState::Pending).then_some(check.updated_at),
        "output": {
            "title": null, "summary": null, "text": null,
            "annotations_count": usize::from(check.state == CheckState::Failed),
        },
        "app": {"id": 15, "slug": "github-actions"},
        "check_suite": {"id": FIRST_SUITE_ID + check.suite_index, "head_branch": check.branch},
        "pull_requests": build_pull_request_references(repository, &check.branch),
    });
    merge_json(build_progress(check.state), fields)
}

/// Returns `None` if the suite of `member` has only commit statuses.
pub fn build_check_suite(repository: &Repository, member: &Check) -> Option<Value> {
    let runs =
        repository.list_latest_checks(|check| check.suite_index == member.suite_index && !check.is_commit_status);
    let fields = json!({
        "id": FIRST_SUITE_ID + member.suite_index, "head_sha": member.sha, "head_branch": member.branch,
        "updated_at": runs.iter().map(|run| run.updated_at).max()?,
        "pull_requests": build_pull_request_references(repository, &member.branch),
    });
    Some(merge_json(build_progress(CheckState::combine(&runs)), fields))
}

pub fn build_workflow_run(repository: &Repository, member: &Check) -> Option<Value> {
    let suite = build_check_suite(repository, member)?;
    let fields = json!({
        "name": "CI", "workflow_id": 1, "event": "push", "check_suite_id": suite["id"],
        "html_url": format_url(repository, &format!("/actions/runs/{}", suite["id"])),
        "actor": build_user(repository.get_check_user(member)),
        "repository": {"id": repository.id}, "head_repository": {"id": repository.id},
    });
    Some(merge_json(suite, fields))
}

pub fn format_status_state(state: CheckState) -> &'static str {
    match state {
        CheckState::Pending => "pending",
        CheckState::Passed => "success",
        CheckState::Failed => "failure",
    }
}

pub fn build_commit_status(check: &Check) -> Value {
    json!({
        "id": FIRST_CHECK_ID + check.index, "context": check.name, "state": format_status_state(check.state),
        "description": check.output, "target_url": format!("https://ci.example/builds/{}", check.index),
        "created_at": check.updated_at, "updated_at": check.updated_at,
    })
}
