//! Converts GitHub's repositories, users, issues and checks, as webhooks and the API both return them.

use beckon_domain::event::{Actor, Membership, ReviewVerdict};
use beckon_domain::providers::TrustLevel;
use beckon_domain::ticket::{Code, Field, Named, Ticket};
use serde_json::Value;

use crate::common::json::JsonExt;
use crate::context::ConnectionRef;
use crate::providers::shared::code_host::{self, CheckResult, Repository};

pub fn parse_repository<'a>(source: ConnectionRef<'a>, json: &Value) -> Result<Repository<'a>, String> {
    Repository::new(source, &json["id"], &json["full_name"], &json["html_url"])
}

pub fn parse_user(json: &Value) -> Option<Named> {
    code_host::parse_account(&json["login"], &json["id"])
}

/// Uses the account's `type`, because not every bot's login ends in `[bot]`.
pub fn parse_actor(json: &Value, trust_level: TrustLevel) -> Actor {
    let account = parse_user(json).unwrap_or_default();
    if json["type"] == "Bot" {
        return Actor { account, membership: Membership::Bot, trust_level: None };
    }
    code_host::build_user_actor(account, trust_level)
}

/// The trust level in the `author_association` of an issue, comment or review. It understates that of a user whose
/// organization membership is private.
pub fn parse_author_association(item: &Value) -> TrustLevel {
    match &*item["author_association"].str_or_empty().to_uppercase() {
        "OWNER" => TrustLevel::Owner,
        "MEMBER" => TrustLevel::Member,
        "COLLABORATOR" => TrustLevel::Collaborator,
        "CONTRIBUTOR" => TrustLevel::Contributor,
        _ => TrustLevel::Anyone,
    }
}

/// Parses an issue, a pull request, or the issue representation of a pull request, which has no branches.
pub fn parse_ticket(repo: &Repository<'_>, json: &Value) -> Result<Ticket, String> {
    let number = json["number"].as_u64().ok_or("the issue has no number")?;
    let head = &json["head"];
    let base = &json["base"];
    let code = head.is_object().then(|| Code {
        branch: head["ref"].scalar_to_string(),
        base_branch: base["ref"].scalar_to_string(),
        sha: head["sha"].scalar_to_string(),
        fork: head["repo"]["id"].is_null() || head["repo"]["id"] != base["repo"]["id"],
        draft: json["draft"] == true,
    });
    let is_missing = |field: &Field| match field {
        Field::Code => code.is_none() && json.get("pull_request").is_some(),
        _ => !json["title"].is_string(),
    };
    let mut ticket = Ticket {
        url: json["html_url"].as_str().map_or_else(|| format!("{}/issues/{number}", repo.url), str::to_owned),
        summary: json["title"].scalar_to_string(),
        description: json["body"].scalar_to_string(),
        labels: json["labels"].collect_field("name"),
        author: parse_user(&json["user"]),
        assignee: parse_user(&json["assignee"]),
        missing: code_host::DETAIL_FIELDS.into_iter().filter(is_missing).collect(),
        code,
        ..repo.new_ticket(&number.to_string(), &format!("#{number}"))
    };
    code_host::set_status(
        &mut ticket,
        if is_merged(json) { "merged" } else { json["state"].as_str().unwrap_or("open") },
    );
    ticket.cancelled = ticket.closed && matches!(json["state_reason"].str_or_empty(), "not_planned" | "duplicate");
    Ok(ticket)
}

pub fn is_merged(json: &Value) -> bool {
    json["merged"] == true || json["merged_at"].is_string() || json["pull_request"]["merged_at"].is_string()
}

/// `None` for a review that is pending or was dismissed. The state is in lower case in webhooks only.
pub fn parse_review_verdict(review: &Value) -> Option<ReviewVerdict> {
    let state = review["state"].str_or_empty().to_lowercase();
    ReviewVerdict::ALL.iter().copied().find(|verdict| verdict.as_str() == state)
}

/// `None` for a conclusion that is neither a pass nor a failure, such as `cancelled`.
pub fn parse_check_result(check: &Value) -> Option<CheckResult> {
    match check["conclusion"].str_or_empty() {
        "success" => Some(CheckResult::Passed),
        "failure" | "timed_out" | "startup_failure" => Some(CheckResult::Failed),
        _ => None,
    }
}
