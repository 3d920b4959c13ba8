//! The webhooks that GitLab sends for a change.

use serde_json::{Value, json};

use super::json::*;
use crate::fakes::code_host::*;
use crate::fakes::server::{Webhook, merge_json};

pub fn build_webhooks(repository: &Repository, event: &Event) -> Vec<Webhook> {
    let payloads = match &event.change {
        Change::Issue { number, action } => vec![build_action_payload(repository, *number, action)],
        Change::Push { branch, before, after } => vec![json!({
            "object_kind": "push", "ref": format!("refs/heads/{branch}"), "before": before, "after": after,
            "user_id": event.user.id, "user_username": event.user.login, "project_id": repository.id,
        })],
        Change::Comment { index } => {
            let comment = &repository.comments[*index];
            let note = build_note_with_discussion_id(repository, comment);
            vec![build_note_payload(repository, comment.issue_number, note)]
        }
        // Only resolving the last open thread sends a webhook.
        Change::ThreadResolved { index } => {
            let iid = repository.comments[*index].issue_number;
            let are_all_resolved =
                repository.list_threads(iid).all(|first| first.is_resolved || first.position.is_none());
            Vec::from_iter(are_all_resolved.then(|| build_merge_request_payload(repository, iid, "update", json!({}))))
        }
        Change::Review { index } => build_review_payloads(repository, &repository.reviews[*index]),
        // The pipeline of a branch does not name its merge request.
        Change::Check { index } => {
            let pipeline = build_pipeline(repository, &repository.checks[*index]);
            vec![json!({"object_kind": "pipeline", "object_attributes": pipeline, "merge_request": null})]
        }
    };
    let build_webhook = |mut body: Value| {
        let kind = body["object_kind"].as_str().unwrap().to_owned();
        body["project"] = build_project(repository);
        if kind != "push" {
            body["user"] = build_user(event.user);
        }
        Webhook { source: "gitlab", event: kind, body }
    };
    payloads.into_iter().map(build_webhook).collect()
}

/// A webhook has `author_id` instead of `author`, and `last_commit` instead of `sha`.
fn build_attributes(repository: &Repository, iid: u64) -> Value {
    let issue = repository.get_issue(iid);
    let mut attributes = build_merge_request_summary(repository, issue);
    let fields = json!({
        "author_id": issue.author.id, "last_commit": {"id": attributes["sha"]}, "url": attributes["web_url"],
        "labels": build_labels(&issue.labels),
    });
    let api_only_fields = ["author", "sha", "web_url", "merge_user", "closed_by", "has_conflicts"];
    attributes.as_object_mut().unwrap().retain(|field, _| !api_only_fields.contains(&field.as_str()));
    merge_json(attributes, fields)
}

fn build_labels(names: &[String]) -> Value {
    names.iter().map(|name| json!({"title": name})).collect()
}

fn build_merge_request_payload(repository: &Repository, iid: u64, action: &str, changes: Value) -> Value {
    let attributes = merge_json(build_attributes(repository, iid), json!({"action": action}));
    json!({"object_kind": "merge_request", "object_attributes": attributes, "changes": changes})
}

fn build_action_payload(repository: &Repository, iid: u64, action: &IssueAction) -> Value {
    let Issue { title, body, labels, .. } = repository.get_issue(iid);
    let (name, changes) = match action {
        IssueAction::Opened => ("open", json!({})),
        IssueAction::Closed => ("close", json!({})),
        IssueAction::Merged => ("merge", json!({})),
        IssueAction::Reopened => ("reopen", json!({})),
        IssueAction::Pushed { .. } => ("update", json!({})),
        IssueAction::Edited => ("update", json!({"description": {"current": body}})),
        IssueAction::Labeled(_) => {
            let previous_labels = build_labels(&labels[..labels.len() - 1]);
            ("update", json!({"labels": {"previous": previous_labels, "current": build_labels(labels)}}))
        }
        IssueAction::MarkedReady => {
            let title_change = json!({"previous": format!("{DRAFT_PREFIX}{title}"), "current": title});
            ("update", json!({"draft": {"previous": true, "current": false}, "title": title_change}))
        }
    };
    let mut payload = build_merge_request_payload(repository, iid, name, changes);
    if let IssueAction::Pushed { before } = action {
        payload["object_attributes"]["oldrev"] = before.as_str().into();
    }
    payload
}

fn build_note_payload(repository: &Repository, iid: u64, mut note: Value) -> Value {
    let text = note.as_object_mut().unwrap().remove("body");
    let attributes = merge_json(note, json!({"note": text, "noteable_type": "MergeRequest", "action": "create"}));
    json!({"object_kind": "note", "object_attributes": attributes, "merge_request": build_attributes(repository, iid)})
}

/// A request for changes has no webhook of its own.
fn build_review_payloads(repository: &Repository, review: &Review) -> Vec<Value> {
    let iid = review.issue_number;
    let is_approval = review.state == ReviewState::Approved;
    let approval = is_approval.then(|| build_merge_request_payload(repository, iid, "approved", json!({})));
    let summary = build_review_summary_note(review).map(|note| {
        let discussion_id = format!("d{}", note["id"]);
        build_note_payload(repository, iid, merge_json(note, json!({"discussion_id": discussion_id})))
    });
    summary.into_iter().chain(approval).collect()
}
