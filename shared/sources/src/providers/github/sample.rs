//! Sample GitHub webhooks.

use beckon_domain::authoring::sample_event::get_text_or;
use beckon_domain::providers::EventKind;
use serde_json::{Value, json};

use crate::common::sample::{SampleContext, SampleWebhook, merge_objects};

struct GitHubEvent {
    /// The value of `X-GitHub-Event`.
    name: &'static str,
    fields: Value,
}

pub fn build_sample(context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
    let event = build_event(context).ok_or_else(|| context.unsupported_kind_error())?;
    let name = get_text_or(&context.sample.project, "acme/sample");
    let user = build_user(context);
    let html_url = format!("{}/{name}", context.connection.url);
    let common_fields = json!({
        "repository": {"id": 0, "full_name": name, "html_url": html_url, "owner": user},
        "sender": user,
        "label": {"name": context.sample.label_added},
    });
    let webhook = SampleWebhook::new(merge_objects(common_fields, event.fields));
    Ok(context.add_hub_signature(webhook.with_header("x-github-event", event.name)))
}

fn build_event(context: &SampleContext<'_>) -> Option<GitHubEvent> {
    let SampleContext { sample, id, now, .. } = context;
    let kind = context.kind.unwrap_or(EventKind::PrOpened);
    let sha = format!("{id:040x}");
    let branch = get_text_or(&sample.branch, "sample");
    let issue = build_issue(context);
    let build_ref = |branch: &str| json!({"ref": branch, "sha": sha, "repo": {"id": 0}});
    let base = build_ref(get_text_or(&sample.base_branch, "main"));
    let pull_fields = json!({"head": build_ref(branch), "base": base, "merged": kind == EventKind::PrMerged});
    let pull = merge_objects(issue.clone(), pull_fields);
    let issue_event = |action| GitHubEvent { name: "issues", fields: json!({"action": action, "issue": issue}) };
    let pull_event =
        |action| GitHubEvent { name: "pull_request", fields: json!({"action": action, "pull_request": pull}) };
    Some(match kind {
        EventKind::IssueCreated => issue_event("opened"),
        EventKind::IssueUpdated => issue_event(if sample.label_added.is_some() { "labeled" } else { "edited" }),
        EventKind::IssueClosed => issue_event("closed"),
        EventKind::PrOpened => pull_event("opened"),
        EventKind::PrReadyForReview => pull_event("ready_for_review"),
        EventKind::PrUpdated => pull_event("synchronize"),
        EventKind::PrLabeled => pull_event("labeled"),
        EventKind::PrClosed | EventKind::PrMerged => pull_event("closed"),
        EventKind::CommentAdded => {
            let comment = with_author(context, json!({"body": context.comment_text()}));
            let fields = json!({"action": "created", "issue": issue, "comment": comment});
            GitHubEvent { name: "issue_comment", fields }
        }
        EventKind::ReviewSubmitted => {
            let state = sample.verdict.map_or("commented", |verdict| verdict.as_str());
            let review = json!({"body": context.comment_text(), "state": state, "submitted_at": now});
            let fields = json!({"action": "submitted", "pull_request": pull, "review": with_author(context, review)});
            GitHubEvent { name: "pull_request_review", fields }
        }
        EventKind::ChecksFailed | EventKind::ChecksPassed => {
            let suite = json!({
                "id": id,
                "head_sha": sha,
                "head_branch": branch,
                "conclusion": if kind == EventKind::ChecksFailed { "failure" } else { "success" },
                "pull_requests": [pull],
                "updated_at": now,
            });
            GitHubEvent { name: "check_suite", fields: json!({"action": "completed", "check_suite": suite}) }
        }
        EventKind::Push => {
            let fields = json!({"ref": format!("refs/heads/{branch}"), "before": format!("{:040x}", 1), "after": sha});
            GitHubEvent { name: "push", fields }
        }
        _ => return None,
    })
}

fn build_user(context: &SampleContext<'_>) -> Value {
    json!({"id": context.id, "login": context.author(), "type": "User"})
}

/// Adds the fields that an issue, a comment and a review have in common.
fn with_author(context: &SampleContext<'_>, fields: Value) -> Value {
    let common_fields = json!({
        "id": context.id,
        "user": build_user(context),
        "author_association": if context.sample.outsider { "NONE" } else { "OWNER" },
        "created_at": context.now,
        "updated_at": context.now,
    });
    merge_objects(common_fields, fields)
}

fn build_issue(context: &SampleContext<'_>) -> Value {
    let fields = json!({
        "number": context.issue_number,
        "title": context.title(),
        "body": context.sample.description,
        "state": "open",
        "labels": context.build_label_objects("name"),
    });
    with_author(context, fields)
}
