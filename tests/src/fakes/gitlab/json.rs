//! A project's records as GitLab's REST API represents them.

use serde_json::{Value, json};

use crate::fakes::code_host::*;
use crate::fakes::server::merge_json;

// An id is the record's index plus one of these.
pub const FIRST_NOTE_ID: usize = 700;
pub const FIRST_PIPELINE_ID: usize = 1;
pub const FIRST_JOB_ID: usize = 3000;
const FIRST_EVENT_NOTE_ID: usize = 100_000;

pub const DRAFT_PREFIX: &str = "Draft: ";

fn format_url(repository: &Repository, path: &str) -> String {
    format!("https://gitlab.example/{}{path}", repository.name)
}

pub fn build_user(user: User) -> Value {
    json!({"id": user.id, "username": user.login})
}

pub fn build_project(repository: &Repository) -> Value {
    json!({
        "id": repository.id, "path_with_namespace": repository.name, "default_branch": "main",
        "web_url": format_url(repository, ""),
    })
}

/// A merge request as an item of a list, which has no pipeline. `has_conflicts` is false until the merge is tested.
pub fn build_merge_request_summary(repository: &Repository, issue: &Issue) -> Value {
    let pull = repository.get_pull_request(issue.number);
    let has_conflict = repository.find_conflict_state(pull);
    let (merge_status, detailed_merge_status) = match has_conflict {
        _ if issue.state != IssueState::Open => ("can_be_merged", "not_open"),
        None => ("checking", "checking"),
        Some(true) if pull.is_draft => ("cannot_be_merged", "draft_status"),
        Some(true) => ("cannot_be_merged", "conflict"),
        Some(false) if pull.is_draft => ("can_be_merged", "draft_status"),
        Some(false) => ("can_be_merged", "mergeable"),
    };
    let state = match issue.state {
        IssueState::Open => "opened",
        IssueState::Closed => "closed",
        IssueState::Merged => "merged",
    };
    let find_closure = |state| issue.closure.filter(|_| issue.state == state);
    let (merge, close) = (find_closure(IssueState::Merged), find_closure(IssueState::Closed));
    json!({
        "iid": issue.number, "title": format!("{}{}", if pull.is_draft { DRAFT_PREFIX } else { "" }, issue.title),
        "description": issue.body, "state": state, "draft": pull.is_draft, "labels": issue.labels,
        "author": build_user(issue.author), "sha": pull.head,
        "source_branch": pull.branch, "target_branch": pull.base_branch,
        "source_project_id": repository.id + u64::from(pull.is_fork), "target_project_id": repository.id,
        "created_at": issue.created_at, "updated_at": issue.updated_at,
        "merged_at": merge.map(|(_, at)| at), "merge_user": merge.map(|(user, _)| build_user(user)),
        "closed_at": close.map(|(_, at)| at), "closed_by": close.map(|(user, _)| build_user(user)),
        "merge_commit_sha": pull.merge_commit, "squash_commit_sha": null, "has_conflicts": has_conflict == Some(true),
        "merge_status": merge_status, "detailed_merge_status": detailed_merge_status,
        "web_url": format_url(repository, &format!("/-/merge_requests/{}", issue.number)),
    })
}

/// `head_pipeline` stays that of an earlier commit until the new head has one.
pub fn build_merge_request(repository: &Repository, issue: &Issue) -> Value {
    let pull = repository.get_pull_request(issue.number);
    let head_pipeline = repository.list_suites().find(|first| first.branch == pull.branch);
    let fields = json!({"head_pipeline": head_pipeline.map(|first| build_pipeline(repository, first))});
    merge_json(build_merge_request_summary(repository, issue), fields)
}

pub fn format_status(state: CheckState) -> &'static str {
    match state {
        CheckState::Pending => "running",
        CheckState::Passed => "success",
        CheckState::Failed => "failed",
    }
}

/// Builds the branch pipeline that `member` belongs to. It includes the statuses of external services.
pub fn build_pipeline(repository: &Repository, member: &Check) -> Value {
    let id = FIRST_PIPELINE_ID + member.suite_index;
    let checks = repository.list_latest_checks(|check| check.suite_index == member.suite_index);
    let state = CheckState::combine(&checks);
    let updated_at = checks.iter().map(|check| check.updated_at).max();
    json!({
        "id": id, "project_id": repository.id, "sha": member.sha, "ref": member.branch, "status": format_status(state),
        "source": if repository.checks[member.suite_index].is_commit_status { "external" } else { "push" },
        "updated_at": updated_at, "finished_at": updated_at.filter(|_| state != CheckState::Pending),
        "user": build_user(repository.get_check_user(member)),
        "web_url": format_url(repository, &format!("/-/pipelines/{id}")),
    })
}

pub fn build_job(repository: &Repository, check: &Check) -> Value {
    let id = FIRST_JOB_ID + check.index;
    json!({
        "id": id, "name": check.name, "stage": "test", "status": format_status(check.state), "allow_failure": false,
        "failure_reason": (check.state == CheckState::Failed).then_some("script_failure"),
        "web_url": format_url(repository, &format!("/-/jobs/{id}")),
    })
}

pub fn build_commit_status(check: &Check) -> Value {
    json!({
        "id": FIRST_JOB_ID + check.index, "name": check.name, "sha": check.sha, "ref": check.branch,
        "pipeline_id": FIRST_PIPELINE_ID + check.suite_index, "status": format_status(check.state),
        "allow_failure": false, "description": check.is_commit_status.then_some(&check.output),
        "target_url": check.is_commit_status.then(|| format!("https://ci.example/builds/{}", check.index)),
    })
}

pub fn format_discussion_id(thread_index: usize) -> String {
    format!("d{}", FIRST_NOTE_ID + thread_index)
}

/// A note is resolvable if it is on the diff, or if its thread has a reply.
pub fn build_note(repository: &Repository, comment: &Comment) -> Value {
    let is_thread = repository.list_thread_comments(comment.thread_index).count() > 1;
    let mut note = json!({
        "id": FIRST_NOTE_ID + comment.index, "type": is_thread.then_some("DiscussionNote"), "body": comment.body,
        "author": build_user(comment.author), "created_at": comment.created_at, "updated_at": comment.created_at,
        "system": false, "internal": comment.is_internal, "resolvable": is_thread || comment.position.is_some(),
    });
    if note["resolvable"] == true {
        note["resolved"] = comment.is_resolved.into();
    }
    if let Some(DiffPosition { path, line, head }) = &comment.position {
        let base_sha = repository.resolve_reference(&repository.get_pull_request(comment.issue_number).base_branch);
        note["type"] = "DiffNote".into();
        note["position"] = json!({
            "position_type": "text", "base_sha": base_sha, "start_sha": base_sha, "head_sha": head,
            "old_path": path, "new_path": path, "old_line": null, "new_line": line,
        });
    }
    note
}

pub fn build_note_with_discussion_id(repository: &Repository, comment: &Comment) -> Value {
    merge_json(build_note(repository, comment), json!({"discussion_id": format_discussion_id(comment.thread_index)}))
}

/// The summary of a review is an ordinary note.
pub fn build_review_summary_note(review: &Review) -> Option<Value> {
    (!review.body.is_empty()).then(|| {
        json!({
            "id": 2 * FIRST_EVENT_NOTE_ID + review.index, "type": null, "body": review.body, "system": false,
            "author": build_user(review.author), "created_at": review.submitted_at, "updated_at": review.submitted_at,
            "resolvable": false, "internal": false,
        })
    })
}

/// Returns the text of the system note that `change` adds to the merge request `iid`.
fn describe_change(repository: &Repository, iid: u64, change: &Change) -> Option<&'static str> {
    match change {
        Change::Issue { number, action } if *number == iid => match action {
            IssueAction::Pushed { .. } => Some("added 1 commit"),
            IssueAction::MarkedReady => Some("marked this merge request as **ready**"),
            IssueAction::Edited => Some("changed the description"),
            _ => None,
        },
        Change::Review { index } if repository.reviews[*index].issue_number == iid => {
            match repository.reviews[*index].state {
                ReviewState::Approved => Some("approved this merge request"),
                ReviewState::ChangesRequested => Some("requested changes"),
                ReviewState::Commented => Some("left review comments"),
            }
        }
        _ => None,
    }
}

/// Lists the threads, review summaries and system notes of the merge request `iid`, oldest first.
pub fn list_discussions(repository: &Repository, iid: u64) -> Vec<Value> {
    let build_single =
        |note: Value| json!({"id": format!("d{}", note["id"]), "individual_note": true, "notes": [note]});
    let mut discussions = Vec::new();
    for (event_index, event) in repository.history.iter().enumerate() {
        match event.change {
            Change::Comment { index } if repository.list_threads(iid).any(|first| first.index == index) => {
                let notes = repository.list_thread_comments(index).map(|comment| build_note(repository, comment));
                let notes = Vec::from_iter(notes);
                let is_individual = notes[0]["type"].is_null();
                discussions
                    .push(json!({"id": format_discussion_id(index), "individual_note": is_individual, "notes": notes}));
            }
            Change::Review { index } if repository.reviews[index].issue_number == iid => {
                discussions.extend(build_review_summary_note(&repository.reviews[index]).map(build_single));
            }
            _ => {}
        }
        discussions.extend(describe_change(repository, iid, &event.change).map(|body| {
            build_single(json!({
                "id": FIRST_EVENT_NOTE_ID + event_index, "type": null, "body": body, "system": true,
                "author": build_user(event.user), "created_at": event.at, "resolvable": false,
            }))
        }));
    }
    discussions
}
