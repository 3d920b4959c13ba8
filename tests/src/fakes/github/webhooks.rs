//! The webhooks that GitHub sends for a change.

use serde_json::{Value, json};

use super::json::*;
use crate::fakes::code_host::*;
use crate::fakes::server::{Webhook, merge_json};

pub fn build_webhook(repository: &Repository, sender: User, name: &str, fields: Value) -> Webhook {
    let body = merge_json(json!({"sender": build_user(sender), "repository": build_repository(repository)}), fields);
    Webhook { source: "github", event: name.to_owned(), body }
}

pub fn build_webhooks(repository: &Repository, event: &Event) -> Vec<Webhook> {
    let build_pull = |number| build_pull_request_summary(repository, repository.get_issue(number));
    let payloads = match &event.change {
        Change::Issue { number, action } => vec![build_issue_payload(repository, *number, action)],
        Change::Push { branch, before, after } => {
            let repository = merge_json(build_repository(repository), json!({"pushed_at": event.at.millis() / 1000}));
            let full_ref = format!("refs/heads/{branch}");
            vec![("push", json!({"ref": full_ref, "before": before, "after": after, "repository": repository}))]
        }
        Change::Comment { index } => {
            let comment = &repository.comments[*index];
            let (name, field, parent) = match comment.position {
                Some(_) => ("pull_request_review_comment", "pull_request", build_pull(comment.issue_number)),
                None => ("issue_comment", "issue", build_issue(repository, repository.get_issue(comment.issue_number))),
            };
            vec![(name, json!({"action": "created", "comment": build_comment(repository, comment), field: parent}))]
        }
        Change::ThreadResolved { index } => {
            let comments = repository.list_thread_comments(*index).map(|comment| build_comment(repository, comment));
            let payload = json!({
                "action": "resolved", "thread": {"comments": Vec::from_iter(comments)},
                "pull_request": build_pull(repository.comments[*index].issue_number),
            });
            vec![("pull_request_review_thread", payload)]
        }
        Change::Review { index } => {
            let review = &repository.reviews[*index];
            let body = Some(&review.body).filter(|body| !body.is_empty());
            let webhook_fields = json!({"state": format_review_state(review.state), "body": body});
            let payload = json!({
                "action": "submitted", "review": merge_json(build_review(repository, review), webhook_fields),
                "pull_request": build_pull(review.issue_number),
            });
            vec![("pull_request_review", payload)]
        }
        Change::Check { index } => build_check_payloads(repository, &repository.checks[*index]),
    };
    payloads.into_iter().map(|(name, fields)| build_webhook(repository, event.user, name, fields)).collect()
}

fn build_issue_payload(repository: &Repository, number: u64, action: &IssueAction) -> (&'static str, Value) {
    let issue = repository.get_issue(number);
    let fields = match action {
        IssueAction::Opened => json!({"action": "opened"}),
        IssueAction::Edited => json!({"action": "edited", "changes": {}}),
        IssueAction::Labeled(name) => json!({"action": "labeled", "label": {"name": name}}),
        IssueAction::Pushed { before } => {
            json!({"action": "synchronize", "before": before, "after": repository.get_pull_request(number).head})
        }
        IssueAction::MarkedReady => json!({"action": "ready_for_review"}),
        IssueAction::Closed | IssueAction::Merged => json!({"action": "closed"}),
        IssueAction::Reopened => json!({"action": "reopened"}),
    };
    match issue.pull_request {
        Some(_) => ("pull_request", merge_json(fields, json!({"pull_request": build_pull_request(repository, issue)}))),
        None => ("issues", merge_json(fields, json!({"issue": build_issue(repository, issue)}))),
    }
}

/// The last job of an Actions run also completes its suite and its workflow run.
fn build_check_payloads(repository: &Repository, check: &Check) -> Vec<(&'static str, Value)> {
    if check.is_commit_status {
        let branches = json!([{"name": check.branch, "commit": {"sha": check.sha}}]);
        return vec![(
            "status",
            merge_json(build_commit_status(check), json!({"sha": check.sha, "branches": branches})),
        )];
    }
    let action = if check.state == CheckState::Pending { "created" } else { "completed" };
    let mut payloads = vec![("check_run", json!({"action": action, "check_run": build_check_run(repository, check)}))];
    if let Some(suite) = build_check_suite(repository, check).filter(|suite| suite["status"] == "completed") {
        let workflow_run = build_workflow_run(repository, check);
        payloads.push(("check_suite", json!({"action": "completed", "check_suite": suite})));
        payloads.push(("workflow_run", json!({"action": "completed", "workflow_run": workflow_run})));
    }
    payloads
}
