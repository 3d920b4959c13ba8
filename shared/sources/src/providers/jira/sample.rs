//! Sample Jira webhooks.

use beckon_domain::authoring::sample_event::get_text_or;
use beckon_domain::providers::EventKind;
use serde_json::{Value, json};

use super::webhook::{SIGNATURE_HEADER, sign};
use crate::common::sample::{SampleContext, SampleWebhook, merge_objects};

pub fn build_sample(context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
    let sample = context.sample;
    let id = context.id.to_string();
    let user = build_user(context, context.author());
    let build_change = |field: &str, from: &str, to: &str| {
        let items = [json!({"field": field, "fieldId": field, "fromString": from, "toString": to, "to": to})];
        json!({"webhookEvent": "jira:issue_updated", "changelog": {"id": id, "items": items}})
    };
    let event_fields = match context.kind.unwrap_or(EventKind::IssueCreated) {
        EventKind::IssueCreated => json!({"webhookEvent": "jira:issue_created"}),
        EventKind::IssueUpdated => {
            build_change("labels", &context.list_previous_labels().join(" "), &sample.list_labels().join(" "))
        }
        EventKind::IssueAssigned => build_change("assignee", "", get_text_or(&sample.assignee, "sample")),
        EventKind::CommentAdded => json!({
            "webhookEvent": "comment_created",
            "comment": {"id": id, "author": user, "body": context.comment_text()},
        }),
        _ => return Err(context.unsupported_kind_error()),
    };
    let common_fields = json!({"timestamp": context.now.millis(), "user": user, "issue": build_issue(context)});
    let webhook = SampleWebhook::new(merge_objects(common_fields, event_fields));
    let signature = sign(context.secret, webhook.body.as_bytes());
    Ok(webhook.with_header(SIGNATURE_HEADER, signature))
}

fn build_user(context: &SampleContext<'_>, name: &str) -> Value {
    let account_type = if context.sample.outsider { "customer" } else { "atlassian" };
    json!({"accountId": name, "displayName": name, "accountType": account_type})
}

fn build_issue(context: &SampleContext<'_>) -> Value {
    let sample = context.sample;
    let project = get_text_or(&sample.project, "SAMPLE");
    json!({
        "id": context.ticket_id.to_string(),
        "key": get_text_or(&sample.key, &format!("{project}-0")),
        "fields": {
            "project": {"id": project, "key": project},
            "issuetype": {"id": "sample", "name": get_text_or(&sample.issue_type, "Bug")},
            "status": {"id": "sample", "name": get_text_or(&sample.status, "To Do"), "statusCategory": {"key": "new"}},
            "assignee": sample.assignee.as_ref().map(|assignee| build_user(context, &assignee.0)),
            "labels": sample.list_labels(),
            "priority": sample.priority.as_ref().map(|name| json!({"name": name})),
            "components": Vec::from_iter(sample.list_components().iter().map(|name| json!({"name": name}))),
            "summary": context.title(),
            "description": sample.description,
            "issuelinks": [],
        },
    })
}
