//! Sample Linear webhooks.

use beckon_domain::authoring::sample_event::get_text_or;
use beckon_domain::providers::EventKind;
use serde_json::{Value, json};

use crate::common::sample::{SampleContext, SampleWebhook, merge_objects};

pub fn build_sample(context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
    let SampleContext { sample, now, .. } = context;
    let issue = build_issue(context);
    let build_update =
        |previous: Value| json!({"type": "Issue", "action": "update", "data": issue, "updatedFrom": previous});
    let event_fields = match context.kind.unwrap_or(EventKind::IssueCreated) {
        EventKind::IssueCreated => json!({"type": "Issue", "action": "create", "data": issue}),
        EventKind::IssueUpdated if sample.label_added.is_none() => build_update(json!({"title": ""})),
        EventKind::IssueUpdated => build_update(json!({"labelIds": context.list_previous_labels()})),
        EventKind::IssueAssigned => build_update(json!({"assigneeId": null})),
        EventKind::CommentAdded => {
            let comment = json!({
                "id": context.id.to_string(),
                "issueId": issue["id"],
                "issue": issue,
                "body": context.comment_text(),
                "createdAt": now,
            });
            json!({"type": "Comment", "action": "create", "data": comment})
        }
        _ => return Err(context.unsupported_kind_error()),
    };
    let actor_type = if sample.outsider { "external" } else { "user" };
    let actor = json!({"id": context.author(), "name": context.author(), "type": actor_type});
    let common_fields = json!({"actor": actor, "createdAt": now, "webhookTimestamp": now.millis()});
    let webhook = SampleWebhook::new(merge_objects(common_fields, event_fields));
    let signature = context.sign(&webhook.body);
    Ok(webhook.with_header("linear-signature", signature))
}

fn build_issue(context: &SampleContext<'_>) -> Value {
    let sample = context.sample;
    let team = get_text_or(&sample.project, "SAMPLE");
    json!({
        "id": context.ticket_id.to_string(),
        "identifier": get_text_or(&sample.key, &format!("{team}-0")),
        "title": context.title(),
        "description": sample.description,
        "team": {"id": team, "key": team},
        "state": {"id": "sample", "name": get_text_or(&sample.status, "Todo"), "type": "unstarted"},
        "assignee": sample.assignee.as_ref().map(|assignee| json!({"id": assignee, "name": assignee})),
        "assigneeId": sample.assignee,
        "labels": context.build_label_objects("name"),
        "priorityLabel": get_text_or(&sample.priority, "No priority"),
        "labelIds": sample.list_labels(),
        "inverseRelations": [],
        "createdAt": context.now,
        "updatedAt": context.now,
    })
}
