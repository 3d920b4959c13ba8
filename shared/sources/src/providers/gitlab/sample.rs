//! Sample GitLab webhooks.

use beckon_domain::authoring::sample_event::get_text_or;
use beckon_domain::providers::EventKind;
use serde_json::{Value, json};

use super::webhook::is_signing_token;
use crate::common::sample::{SampleContext, SampleWebhook, merge_objects};

pub fn build_sample(context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
    let event_fields = build_event_fields(context).ok_or_else(|| context.unsupported_kind_error())?;
    let changes = match &context.sample.label_added {
        Some(label) => json!({"labels": {"previous": [], "current": [{"title": label}]}}),
        None => json!({"title": {}}),
    };
    let name = get_text_or(&context.sample.project, "acme/sample");
    let common_fields = json!({
        "project": {"id": 0, "path_with_namespace": name, "web_url": format!("{}/{name}", context.connection.url)},
        "user": {"id": context.id, "username": context.author()},
        "changes": changes,
    });
    let webhook = SampleWebhook::new(merge_objects(common_fields, event_fields));
    if is_signing_token(context.secret) {
        context.add_standard_signature(webhook)
    } else {
        Ok(webhook.with_header("x-gitlab-token", context.secret))
    }
}

fn build_event_fields(context: &SampleContext<'_>) -> Option<Value> {
    let SampleContext { sample, id, now, .. } = context;
    let issue = build_issue(context);
    let branch = get_text_or(&sample.branch, "sample");
    let sha = format!("{id:040x}");
    let branch_fields = json!({
        "source_branch": branch,
        "target_branch": get_text_or(&sample.base_branch, "main"),
        "source_project_id": 0,
        "target_project_id": 0,
        "sha": sha,
    });
    let merge_request = merge_objects(issue.clone(), branch_fields);
    Some(match context.kind.unwrap_or(EventKind::PrOpened) {
        EventKind::IssueCreated => build_action("issue", issue, "open"),
        EventKind::IssueUpdated => build_action("issue", issue, "update"),
        EventKind::IssueClosed => build_action("issue", issue, "close"),
        EventKind::PrOpened => build_action("merge_request", merge_request, "open"),
        EventKind::PrLabeled => build_action("merge_request", merge_request, "update"),
        EventKind::PrClosed => build_action("merge_request", merge_request, "close"),
        EventKind::PrMerged => build_action("merge_request", merge_request, "merge"),
        EventKind::CommentAdded => {
            let note = json!({"id": id, "note": context.comment_text(), "noteable_type": "Issue", "created_at": now});
            merge_objects(build_action("note", note, "create"), json!({"issue": issue}))
        }
        kind @ (EventKind::ChecksFailed | EventKind::ChecksPassed) => {
            let status = if kind == EventKind::ChecksFailed { "failed" } else { "success" };
            let pipeline = json!({"id": id, "ref": branch, "sha": sha, "status": status, "finished_at": now});
            json!({"object_kind": "pipeline", "object_attributes": pipeline})
        }
        _ => return None,
    })
}

fn build_action(object_kind: &str, attributes: Value, action: &str) -> Value {
    json!({"object_kind": object_kind, "object_attributes": merge_objects(attributes, json!({"action": action}))})
}

fn build_issue(context: &SampleContext<'_>) -> Value {
    json!({
        "id": context.id,
        "iid": context.issue_number,
        "title": context.title(),
        "description": context.sample.description,
        "state": "opened",
        "author_id": context.id,
        "labels": context.build_label_objects("title"),
        "created_at": context.now,
        "updated_at": context.now,
    })
}
