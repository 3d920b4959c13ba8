//! GitLab's REST API under `/api/v4`.

use serde_json::{Value, json};

use super::json::*;
use super::{BECKON, DEVELOPER, GUEST, GitLab, REVIEW_BOT, STRANGER};
use crate::fakes::code_host::*;
use crate::fakes::server::{FakeRequest, HandlerResult, NOT_FOUND, find_by_id, merge_json, to_text};

const TEMPLATE_DIRECTORY: &str = ".gitlab/merge_request_templates/";
/// Each member with its access level.
const MEMBERS: [(User, u64); 4] = [(BECKON, 30), (DEVELOPER, 30), (GUEST, 10), (REVIEW_BOT, 30)];

impl GitLab {
    pub(super) fn handle_rest_request(&mut self, request: &FakeRequest<'_>) -> HandlerResult {
        let (project, segments) = match request.segments {
            ["api", "v4", "user"] => return Ok(build_user(BECKON)),
            ["api", "v4", "users", id] => {
                let mut users = MEMBERS.iter().map(|(user, _)| *user).chain([STRANGER]);
                let user = users.find(|user| user.id.to_string() == *id).ok_or(NOT_FOUND)?;
                return Ok(merge_json(build_user(user), json!({"bot": user.is_bot})));
            }
            ["api", "v4", "projects"] => return Ok(request.paginate(self.repositories.iter().map(build_project))),
            ["api", "v4", "projects", project, segments @ ..] => (*project, segments),
            _ => return Err(NOT_FOUND),
        };
        let is_requested =
            |repository: &&mut Repository| repository.name == project || repository.id.to_string() == project;
        let repository = self.repositories.iter_mut().find(is_requested).ok_or(NOT_FOUND)?;
        repository.now = request.now;
        match (request.method, segments) {
            ("POST", [target @ .., "award_emoji"]) => {
                self.awards.push(format!("{} {}", target.join("/"), to_text(&request.body["name"])));
                Ok(json!({}))
            }
            ("GET", ["hooks"]) => Ok(json!(self.webhooks)),
            ("POST", ["hooks"]) | ("PUT", ["hooks", "1"]) => {
                self.webhooks.truncate(if request.method == "PUT" { 0 } else { usize::MAX });
                self.webhooks.push(merge_json(request.body.clone(), json!({"id": 1})));
                Ok(json!({}))
            }
            ("GET", ["merge_requests"]) => Ok(list_merge_requests(repository, request)),
            ("POST", ["merge_requests"]) => create_merge_request(repository, &request.body),
            (_, ["merge_requests", iid, segments @ ..]) => {
                let iid = find_by_id(&repository.issues, 1, iid)?.number;
                handle_merge_request(repository, iid, segments, request)
            }
            ("GET", ["pipelines" | "jobs", ..] | ["repository", "commits", _, "statuses"]) => {
                read_pipelines(repository, segments, request)
            }
            ("GET", _) => read_project(repository, segments, request),
            _ => Err(NOT_FOUND),
        }
    }
}

fn read_project(repository: &Repository, segments: &[&str], request: &FakeRequest<'_>) -> HandlerResult {
    let read_templates = || {
        repository.read_files("main").into_iter().filter_map(|(path, content)| {
            Some((path.strip_prefix(TEMPLATE_DIRECTORY)?.strip_suffix(".md")?.to_owned(), content))
        })
    };
    Ok(match segments {
        [] => build_project(repository),
        ["issues"] => json!([]),
        ["members", "all", id] => {
            json!({"access_level": MEMBERS.iter().find(|(user, _)| user.id.to_string() == *id).ok_or(NOT_FOUND)?.1})
        }
        ["templates", "merge_requests"] => {
            request.paginate(read_templates().map(|(name, _)| json!({"key": name, "name": name})))
        }
        ["templates", "merge_requests", key] => {
            let (name, content) = read_templates().find(|(name, _)| name == key).ok_or(NOT_FOUND)?;
            json!({"name": name, "content": content})
        }
        ["repository", "branches", name] => {
            json!({"name": name, "commit": {"id": repository.branches.get(*name).ok_or(NOT_FOUND)?}})
        }
        ["repository", "commits", sha] => {
            let committer = repository.find_pusher(sha).ok_or(NOT_FOUND)?.login;
            let email = format!("{committer}@noreply.gitlab.example");
            json!({"id": sha, "committer_name": committer, "committer_email": email, "parent_ids": []})
        }
        ["events"] => request.paginate(repository.history.iter().enumerate().rev().filter_map(|(index, event)| {
            let Change::Push { branch, after, .. } = &event.change else { return None };
            let push = json!({"ref": branch, "ref_type": "branch", "commit_to": (after != NULL_SHA).then_some(after)});
            Some(json!({"id": index + 1, "created_at": event.at, "author": build_user(event.user), "push_data": push}))
        })),
        ["repository", "compare"] => {
            let (from, to) = (&request.query["from"], &request.query["to"]);
            let previous_files = repository.read_files(from);
            let files = repository.read_files(to).into_iter();
            let diffs = files.filter(|(path, content)| previous_files.get(path) != Some(content)).map(|(path, _)| {
                json!({"old_path": path, "new_path": path, "diff": repository.format_hunk(to, &path, usize::MAX) + "\n"})
            });
            json!({"diffs": Vec::from_iter(diffs)})
        }
        _ => return Err(NOT_FOUND),
    })
}

fn read_pipelines(repository: &Repository, segments: &[&str], request: &FakeRequest<'_>) -> HandlerResult {
    let find_pipeline = |id| find_by_id(&repository.checks, FIRST_PIPELINE_ID, id);
    Ok(match segments {
        ["pipelines"] => {
            let requires_finished = request.query.get("scope").is_some_and(|scope| scope == "finished");
            let pipelines = repository.list_suites().map(|first| build_pipeline(repository, first));
            request.paginate(pipelines.filter(|pipeline| {
                request.matches_filters(pipeline, &["sha", "ref", "status"])
                    && request.is_at_or_after("updated_after", &pipeline["updated_at"])
                    && !(requires_finished && pipeline["finished_at"].is_null())
            }))
        }
        ["pipelines", id] => build_pipeline(repository, find_pipeline(id)?),
        ["pipelines", id, "jobs"] => {
            let suite_index = find_pipeline(id)?.suite_index;
            let jobs =
                repository.list_latest_checks(|check| check.suite_index == suite_index && !check.is_commit_status);
            request.paginate(jobs.into_iter().rev().map(|check| build_job(repository, check)))
        }
        ["pipelines", _, "bridges"] => json!([]),
        ["jobs", id, "trace"] => {
            let log = &find_by_id(&repository.checks, FIRST_JOB_ID, id)?.output;
            format!("section_start:1:step_script\r\x1b[0K\x1b[32;1m$ make\x1b[0;m\n{log}\nsection_end:2:step_script\r\x1b[0K\n")
                .into()
        }
        ["repository", "commits", sha, "statuses"] => {
            let statuses =
                repository.list_latest_checks(|check| check.sha == *sha).into_iter().map(build_commit_status);
            request.paginate(statuses.filter(|status| request.matches_filters(status, &["pipeline_id", "ref"])))
        }
        _ => return Err(NOT_FOUND),
    })
}

fn list_merge_requests(repository: &Repository, request: &FakeRequest<'_>) -> Value {
    let merge_requests = repository
        .list_pull_requests()
        .rev()
        .filter(|(_, pull)| request.query.get("source_branch").is_none_or(|branch| *branch == pull.branch))
        .filter(|(issue, _)| request.is_at_or_after("updated_after", &json!(issue.updated_at)))
        .map(|(issue, _)| build_merge_request_summary(repository, issue));
    let state = request.query.get("state").filter(|state| *state != "all");
    request.paginate(merge_requests.filter(|item| state.is_none_or(|state| item["state"] == *state)))
}

fn create_merge_request(repository: &mut Repository, body: &Value) -> HandlerResult {
    let (branch, base_branch) = (to_text(&body["source_branch"]), to_text(&body["target_branch"]));
    if ![&branch, &base_branch].iter().all(|name| repository.branches.contains_key(*name)) {
        return Err((400, "The source or the target branch does not exist"));
    }
    if !repository.list_open_pull_requests(&branch).is_empty() {
        return Err((409, "Another open merge request already exists for this source branch"));
    }
    let title = to_text(&body["title"]);
    let mut pull = PullRequest::new(&branch, &base_branch);
    pull.is_draft = title.starts_with(DRAFT_PREFIX);
    let title = title.trim_start_matches(DRAFT_PREFIX);
    let iid = repository.open_issue(BECKON, title, &to_text(&body["description"]), Some(pull));
    Ok(build_merge_request(repository, repository.get_issue(iid)))
}

fn handle_merge_request(
    repository: &mut Repository,
    iid: u64,
    segments: &[&str],
    request: &FakeRequest<'_>,
) -> HandlerResult {
    let body = &request.body;
    Ok(match (request.method, segments) {
        ("GET", []) => {
            let merge_request = build_merge_request(repository, repository.get_issue(iid));
            repository.test_merge(iid);
            merge_request
        }
        ("PUT", []) => {
            let title = body["title"].as_str();
            if title.is_some_and(|title| !title.starts_with(DRAFT_PREFIX)) {
                repository.mark_ready(BECKON, iid);
            }
            let title = title.map(|title| title.trim_start_matches(DRAFT_PREFIX));
            repository.edit_issue(BECKON, iid, title, body["description"].as_str());
            if let Some(label) = body["add_labels"].as_str() {
                repository.add_label(BECKON, iid, label);
            }
            build_merge_request(repository, repository.get_issue(iid))
        }
        ("GET", ["resource_label_events"]) => request.paginate(repository.history.iter().filter_map(|event| {
            let Change::Issue { number, action: IssueAction::Labeled(name) } = &event.change else { return None };
            (*number == iid).then(|| {
                json!({"action": "add", "label": {"name": name}, "user": build_user(event.user), "created_at": event.at})
            })
        })),
        ("GET", ["discussions"]) => request.paginate(list_discussions(repository, iid)),
        ("POST", ["notes"]) => {
            let index = repository.add_comment(BECKON, iid, &to_text(&body["body"]), body["internal"] == true);
            build_note(repository, &repository.comments[index])
        }
        ("POST", ["discussions", id, "notes"]) => {
            let first = repository.list_threads(iid).find(|first| format_discussion_id(first.index) == *id);
            let thread_index = first.ok_or(NOT_FOUND)?.index;
            let index = repository.reply_to_thread(BECKON, thread_index, &to_text(&body["body"]));
            build_note(repository, &repository.comments[index])
        }
        _ => return Err(NOT_FOUND),
    })
}
