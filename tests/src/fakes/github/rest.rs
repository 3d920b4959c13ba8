//! GitHub's REST API under `/repos/{owner}/{name}`.

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::json::*;
use super::{APP, GitHub, MAINTAINER, PRIVATE_MEMBER, STRANGER};
use crate::fakes::code_host::*;
use crate::fakes::server::{FakeRequest, HandlerResult, HttpError, NOT_FOUND, find_by_id, merge_json, to_text};

/// The prefix of the URLs that serve job logs without credentials.
pub const LOG_PATH: &str = "/signed-logs/";
const MAX_BODY_CHARS: usize = 65_536;

/// The App permission that a route requires.
fn get_required_permission(segments: &[&str]) -> &'static str {
    match segments {
        ["pulls", ..] => "pull_requests",
        ["issues", ..] => "issues",
        ["actions", ..] => "actions",
        ["check-runs", ..] | ["commits", .., "check-runs"] => "checks",
        ["commits", .., "status"] => "statuses",
        ["contents" | "branches" | "commits" | "activity", ..] => "contents",
        _ => "metadata",
    }
}

fn find_pull_request<'a>(repository: &'a Repository, number: &str) -> Result<&'a Issue, HttpError> {
    Some(find_by_id(&repository.issues, 1, number)?).filter(|issue| issue.pull_request.is_some()).ok_or(NOT_FOUND)
}

impl GitHub {
    pub(super) fn find_repository_index(&self, name: &str) -> Result<usize, HttpError> {
        self.repositories.iter().position(|repository| repository.name.eq_ignore_ascii_case(name)).ok_or(NOT_FOUND)
    }

    pub(super) fn handle_repository_request(
        &mut self,
        name: &str,
        segments: &[&str],
        request: &FakeRequest<'_>,
    ) -> HandlerResult {
        let index = self.find_repository_index(name)?;
        let permission = get_required_permission(segments);
        if !self.has_permission(request.credential, name, permission, request.method != "GET") {
            return Err((403, "Resource not accessible by integration"));
        }
        let repository = &mut self.repositories[index];
        repository.now = request.now;
        match (request.method, segments) {
            ("GET", ["pulls", ..]) => read_pull_requests(repository, &segments[1..], request),
            ("GET", ["issues", ..]) => read_issues(repository, &segments[1..], request),
            ("GET", ["commits", _, _, ..] | ["check-runs" | "actions", ..]) => {
                read_checks(repository, segments, request)
            }
            ("GET", _) => read_repository(repository, segments, request),
            _ if to_text(&request.body["body"]).chars().count() > MAX_BODY_CHARS => Err((422, "Body is too long")),
            ("POST", ["pulls"]) if request.body["draft"] == true && !self.supports_drafts => {
                Err((422, "Draft pull requests are not supported in this repository."))
            }
            ("POST", ["pulls"]) => create_pull_request(repository, &request.body),
            ("POST", [target @ .., "reactions"]) => {
                self.reactions.push(format!("{} {}", target.join("/"), to_text(&request.body["content"])));
                Ok(json!({}))
            }
            _ => update_issue(repository, segments, request),
        }
    }

    /// `path` is the repository's id and the check's index. Each line of a log starts with a timestamp.
    pub(super) fn download_log(&self, path: &str) -> Result<String, StatusCode> {
        let (repository_id, index) = path.split_once('/').ok_or(StatusCode::NOT_FOUND)?;
        let repository = self.repositories.iter().find(|repository| repository.id.to_string() == repository_id);
        let check = repository.and_then(|repository| find_by_id(&repository.checks, 0, index).ok());
        let lines = check.ok_or(StatusCode::NOT_FOUND)?.output.lines();
        Ok(lines.map(|line| format!("2027-01-04T09:00:00.1234567Z {line}\n")).collect())
    }
}

fn read_repository(repository: &Repository, segments: &[&str], request: &FakeRequest<'_>) -> HandlerResult {
    Ok(match segments {
        [] => build_repository(repository),
        ["labels"] => json!([{"id": 1, "name": "bug"}]),
        ["collaborators", login, "permission"] => {
            let permissions = [(MAINTAINER, "write"), (PRIVATE_MEMBER, "write"), (STRANGER, "read")];
            let (_, permission) = permissions.iter().find(|(user, _)| user.login == *login).ok_or(NOT_FOUND)?;
            json!({"permission": permission, "role_name": permission})
        }
        ["branches", name @ ..] => {
            let name = name.join("/");
            json!({"commit": {"sha": repository.branches.get(&name).ok_or(NOT_FOUND)?}, "name": name})
        }
        ["commits", sha] => {
            let user = repository.find_pusher(sha).ok_or(NOT_FOUND)?;
            let commit = json!({"committer": {"name": user.login}});
            json!({"sha": sha, "author": build_user(user), "committer": build_user(user), "commit": commit})
        }
        ["contents", path @ ..] => read_contents(repository, path.join("/").trim_end_matches('/'), request)?,
        ["activity"] => request.paginate(repository.history.iter().rev().filter_map(|event| {
            let Change::Push { branch, before, after } = &event.change else { return None };
            Some(json!({
                "ref": format!("refs/heads/{branch}"), "before": before, "after": after, "timestamp": event.at,
                "actor": build_user(event.user),
            }))
        })),
        _ => return Err(NOT_FOUND),
    })
}

/// Returns a file, whose Base64 has line breaks, or the entries of a directory.
fn read_contents(repository: &Repository, path: &str, request: &FakeRequest<'_>) -> HandlerResult {
    let files = repository.read_files(request.query.get("ref").map_or("main", String::as_str));
    if let Some(content) = files.get(path) {
        let lines: String = content.as_bytes().chunks(45).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
        return Ok(json!({"type": "file", "path": path, "encoding": "base64", "content": lines}));
    }
    let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
    let mut entries = Vec::from_iter(files.keys().filter_map(|file| file.strip_prefix(&prefix)).map(|relative_path| {
        let (name, kind) = relative_path.split_once('/').map_or((relative_path, "file"), |(name, _)| (name, "dir"));
        json!({"type": kind, "name": name, "path": format!("{prefix}{name}")})
    }));
    entries.dedup();
    if entries.is_empty() { Err(NOT_FOUND) } else { Ok(entries.into()) }
}

/// `state` defaults to `open`.
fn has_requested_state(issue: &Issue, request: &FakeRequest<'_>) -> bool {
    match request.query.get("state").map_or("open", String::as_str) {
        "all" => true,
        state => (state == "open") == (issue.state == IssueState::Open),
    }
}

fn list_comments(repository: &Repository, request: &FakeRequest<'_>, is_selected: impl Fn(&Comment) -> bool) -> Value {
    let comments = repository.comments.iter().filter(|comment| is_selected(comment));
    let recent_comments = comments.filter(|comment| request.is_at_or_after("since", &json!(comment.created_at)));
    request.paginate(recent_comments.map(|comment| build_comment(repository, comment)))
}

fn read_issues(repository: &Repository, segments: &[&str], request: &FakeRequest<'_>) -> HandlerResult {
    Ok(match segments {
        [] => request.paginate(
            (repository.issues.iter().filter(|issue| has_requested_state(issue, request)))
                .filter(|issue| request.is_at_or_after("since", &json!(issue.updated_at)))
                .map(|issue| build_issue(repository, issue)),
        ),
        ["events"] => request.paginate(repository.history.iter().rev().filter_map(build_issue_event)),
        ["comments"] => list_comments(repository, request, |comment| comment.position.is_none()),
        [number] => build_issue(repository, find_by_id(&repository.issues, 1, number)?),
        [number, "comments"] => {
            let number = find_by_id(&repository.issues, 1, number)?.number;
            list_comments(repository, request, |comment| comment.position.is_none() && comment.issue_number == number)
        }
        _ => return Err(NOT_FOUND),
    })
}

fn build_issue_event(event: &Event) -> Option<Value> {
    let Change::Issue { number, action } = &event.change else { return None };
    let fields = match action {
        IssueAction::Opened | IssueAction::Edited | IssueAction::Pushed { .. } => return None,
        IssueAction::Labeled(name) => json!({"event": "labeled", "label": {"name": name}}),
        IssueAction::MarkedReady => json!({"event": "ready_for_review"}),
        IssueAction::Closed => json!({"event": "closed"}),
        IssueAction::Merged => json!({"event": "merged"}),
        IssueAction::Reopened => json!({"event": "reopened"}),
    };
    let common_fields = json!({"actor": build_user(event.user), "created_at": event.at, "issue": {"number": number}});
    Some(merge_json(common_fields, fields))
}

fn read_pull_requests(repository: &mut Repository, segments: &[&str], request: &FakeRequest<'_>) -> HandlerResult {
    let number = match segments {
        [] => {
            let head_branch = request.query.get("head").and_then(|head| Some(head.split_once(':')?.1));
            let pulls = repository.list_pull_requests().rev().filter(|(issue, pull)| {
                head_branch.is_none_or(|branch| pull.branch == branch && !pull.is_fork)
                    && has_requested_state(issue, request)
            });
            return Ok(request.paginate(pulls.map(|(issue, _)| build_pull_request_summary(repository, issue))));
        }
        ["comments"] => return Ok(list_comments(repository, request, |comment| comment.position.is_some())),
        [number, ..] => find_pull_request(repository, number)?.number,
    };
    Ok(match &segments[1..] {
        [] => {
            let pull = build_pull_request(repository, repository.get_issue(number));
            repository.test_merge(number);
            pull
        }
        ["comments"] => {
            list_comments(repository, request, |comment| comment.position.is_some() && comment.issue_number == number)
        }
        ["reviews"] => {
            let reviews = repository.reviews.iter().filter(|review| review.issue_number == number);
            request.paginate(reviews.map(|review| build_review(repository, review)))
        }
        ["reviews", id, "comments"] => {
            let index = find_by_id(&repository.reviews, FIRST_REVIEW_ID, id)?.index;
            list_comments(repository, request, |comment| comment.review_index == Some(index))
        }
        _ => return Err(NOT_FOUND),
    })
}

fn read_checks(repository: &Repository, segments: &[&str], request: &FakeRequest<'_>) -> HandlerResult {
    let list_checks = |reference: &[&str], is_commit_status: bool| {
        let reference = reference.join("/");
        let sha = repository.resolve_reference(&reference);
        repository.list_latest_checks(|check| check.sha == sha && check.is_commit_status == is_commit_status)
    };
    Ok(match segments {
        ["commits", reference @ .., "check-runs"] => {
            let checks = list_checks(reference, false);
            let page = request.paginate(checks.iter().map(|check| build_check_run(repository, check)));
            json!({"total_count": checks.len(), "check_runs": page})
        }
        ["commits", reference @ .., "status"] => {
            let checks = list_checks(reference, true);
            let state = if checks.is_empty() { CheckState::Pending } else { CheckState::combine(&checks) };
            let page = request.paginate(checks.iter().map(|check| build_commit_status(check)));
            json!({"state": format_status_state(state), "total_count": checks.len(), "statuses": page})
        }
        ["check-runs", id, "annotations"] => {
            let has_failed = find_by_id(&repository.checks, FIRST_CHECK_ID, id)?.state == CheckState::Failed;
            request.paginate(has_failed.then(|| {
                json!({"path": ".github", "start_line": 1, "annotation_level": "failure", "message": "Exit code 1."})
            }))
        }
        ["actions", "runs"] => {
            let runs = repository.list_suites().filter_map(|first| build_workflow_run(repository, first));
            let runs = Vec::from_iter(runs.filter(|run| request.matches_filters(run, &["head_sha", "status"])));
            json!({"total_count": runs.len(), "workflow_runs": request.paginate(runs)})
        }
        ["actions", "jobs", id, "logs"] => {
            let index = find_by_id(&repository.checks, FIRST_CHECK_ID, id)?.index;
            format!("http://{}{LOG_PATH}{}/{index}", request.host, repository.id).into()
        }
        _ => return Err(NOT_FOUND),
    })
}

fn create_pull_request(repository: &mut Repository, body: &Value) -> HandlerResult {
    let (branch, base_branch) = (to_text(&body["head"]), to_text(&body["base"]));
    let head = repository.branches.get(&branch).ok_or((422, "The field head is invalid."))?;
    if !repository.branches.contains_key(&base_branch) {
        return Err((422, "The field base is invalid."));
    }
    if !repository.list_open_pull_requests(&branch).is_empty() {
        return Err((422, "A pull request already exists for this branch."));
    }
    if repository.has_commit(&base_branch, head) {
        return Err((422, "No commits between the base and the head"));
    }
    let mut pull = PullRequest::new(&branch, &base_branch);
    pull.is_draft = body["draft"] == true;
    let number = repository.open_issue(APP, &to_text(&body["title"]), &to_text(&body["body"]), Some(pull));
    Ok(build_pull_request(repository, repository.get_issue(number)))
}

fn update_issue(repository: &mut Repository, segments: &[&str], request: &FakeRequest<'_>) -> HandlerResult {
    let number = find_by_id(&repository.issues, 1, segments.get(1).ok_or(NOT_FOUND)?)?.number;
    let body = &request.body;
    let comment_index = match (request.method, segments) {
        ("PATCH", ["pulls", _]) => {
            repository.edit_issue(APP, number, body["title"].as_str(), body["body"].as_str());
            return Ok(build_pull_request(repository, repository.get_issue(number)));
        }
        ("POST", ["issues", _, "labels"]) => {
            repository.add_label(APP, number, &to_text(&body["labels"][0]));
            return Ok(build_issue(repository, repository.get_issue(number))["labels"].take());
        }
        ("POST", ["issues", _, "comments"]) => repository.add_comment(APP, number, &to_text(&body["body"]), false),
        ("POST", ["pulls", _, "comments", id, "replies"]) => {
            let first = find_by_id(&repository.comments, FIRST_COMMENT_ID, id)?;
            if first.position.is_none() || first.thread_index != first.index || first.issue_number != number {
                return Err((422, "The comment does not start a thread of this pull request."));
            }
            repository.reply_to_thread(APP, first.index, &to_text(&body["body"]))
        }
        _ => return Err(NOT_FOUND),
    };
    Ok(build_comment(repository, &repository.comments[comment_index]))
}
