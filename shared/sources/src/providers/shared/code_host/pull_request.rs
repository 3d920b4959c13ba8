//! Converts a pull request to a snapshot, and makes its creation idempotent.

use beckon_domain::code_host::{PullRequestSnapshot, PullRequestState};
use beckon_domain::ticket::{Code, Ticket};
use beckon_domain::util::text;
use beckon_net::Response;
use serde_json::Value;

use super::repository::Repository;
use crate::common::json::{self, JsonExt};
use crate::error::{CallError, CallResult};
use crate::traits::{CodeHost, PullRequestDraft};

/// Fills the fields that both code hosts report alike. `ticket` is parsed from `json`.
pub fn build_snapshot(repo: &Repository<'_>, name: &str, ticket: Ticket, json: &Value) -> PullRequestSnapshot {
    let Code { branch, base_branch, sha, draft, .. } = ticket.code.clone().unwrap_or_default();
    let get_identity = |branch: &str| repo.new_head_ticket(branch, "").identity();
    PullRequestSnapshot {
        repository: name.to_owned(),
        state: match ticket.status.as_ref().map(|status| status.name.as_str()) {
            Some("merged") => PullRequestState::Merged,
            Some("closed") => PullRequestState::Closed,
            _ => PullRequestState::Open,
        },
        is_draft: draft,
        branch_identity: get_identity(&branch),
        base_identity: get_identity(&base_branch),
        branch,
        base_branch,
        head: sha,
        created_at: json["created_at"].parse_time(),
        updated_at: json["updated_at"].parse_time(),
        ticket,
        ..PullRequestSnapshot::default()
    }
}

/// The open one of `candidates` that is from `branch` of its own repository, or else the newest such one.
pub fn select_pull_request(candidates: Vec<PullRequestSnapshot>, branch: &str) -> Option<PullRequestSnapshot> {
    let is_from_branch = |candidate: &PullRequestSnapshot| {
        candidate.branch == branch && candidate.ticket.code.as_ref().is_some_and(|code| !code.fork)
    };
    let get_priority = |candidate: &PullRequestSnapshot| (candidate.state == PullRequestState::Open, candidate.number);
    candidates.into_iter().filter(is_from_branch).max_by_key(get_priority)
}

/// Awaits `create` unless the branch of `draft` has an open pull request. If `create` fails, it looks again, since a
/// concurrent request or one whose response was lost may have created it.
pub async fn find_or_create_pull_request(
    host: &impl CodeHost,
    draft: &PullRequestDraft<'_>,
    create: impl Future<Output = CallResult<PullRequestSnapshot>>,
) -> CallResult<PullRequestSnapshot> {
    let is_open = |found: &PullRequestSnapshot| found.state == PullRequestState::Open;
    if let Some(open) = host.find_pull_request(draft.repository, draft.branch).await?.filter(is_open) {
        return Ok(open);
    }
    match create.await {
        Err(error) if error.retry_after().is_none() => {
            host.find_pull_request(draft.repository, draft.branch).await.ok().flatten().filter(is_open).ok_or(error)
        }
        result => result,
    }
}

/// Appends to a rejection the validation errors in `response`, which GitHub lists in `errors` and GitLab in `message`.
pub fn add_validation_errors(error: CallError, response: &Response) -> CallError {
    let body: Value = json::parse_response(&response.body).unwrap_or_default();
    let describe = |entry: &Value| match (entry.as_str().or(entry["message"].as_str()), entry["field"].as_str()) {
        (Some(message), _) => message.to_owned(),
        (None, Some(field)) => format!("`{field}` is {}", entry["code"].str_or_empty()),
        (None, None) => entry.to_string(),
    };
    let details: Vec<_> = match &body["message"] {
        Value::Array(messages) => messages.iter().map(describe).collect(),
        messages_by_field @ Value::Object(_) => vec![messages_by_field.to_string()],
        _ => body["errors"].array_or_empty().iter().map(describe).collect(),
    };
    match error {
        CallError::Rejected(message) if !details.is_empty() => {
            CallError::Rejected(format!("{message}: {}", text::to_single_line(&details.join("; "), 500)))
        }
        error => error,
    }
}
