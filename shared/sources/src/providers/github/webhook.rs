//! Parses GitHub webhooks into events. Headers are not signed, so event keys are derived from the body only.

use beckon_domain::Time;
use beckon_domain::event::{Comment, Event, format_review_key};
use beckon_domain::providers::{EventKind, TrustLevel};
use beckon_domain::ticket::{Code, Ticket};
use http::HeaderMap;
use serde_json::Value;

use super::types::{
    is_merged, parse_actor, parse_author_association, parse_check_result, parse_repository, parse_review_verdict,
    parse_ticket,
};
use crate::common::json::{self, JsonExt};
use crate::context::ConnectionRef;
use crate::markup::markdown;
use crate::providers::shared::code_host::{IssueAction, Repository, build_activity_event};
use crate::providers::shared::comment::CommentChange;
use crate::signature::request::get_header;
use crate::traits::ParsedWebhook;

/// The most branches that GitHub lists in a `status` webhook.
const MAX_STATUS_BRANCHES: usize = 10;

pub fn parse(source: ConnectionRef<'_>, headers: &HeaderMap, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let kind = get_header(headers, "x-github-event").ok_or("X-GitHub-Event is missing")?;
    let form = bytes.starts_with(b"payload=").then(|| url::form_urlencoded::parse(bytes).next()).flatten();
    let body = json::parse_webhook_body(form.as_ref().map_or(bytes, |(_, json)| json.as_bytes()))?;
    let name = format!("{kind}.{}", body["action"].str_or_empty());
    let events = match parse_event(source, kind, &body)? {
        Some(event) => vec![event],
        None => parse_activity_events(source, kind, &body)?,
    };
    Ok(ParsedWebhook::new(name.trim_end_matches('.'), events))
}

/// The events for a webhook that fires no rule, but can change the checks, reviews or conflicts of a pull request.
fn parse_activity_events(source: ConnectionRef<'_>, kind: &str, body: &Value) -> Result<Vec<Event>, String> {
    let repo = || parse_repository(source, &body["repository"]);
    let sender = &body["sender"];
    let action = body["action"].str_or_empty();
    match (kind, action) {
        ("status", _) if body["state"] != "pending" => return parse_status_events(&repo()?, body),
        // The suite's own event follows, so a run of a large suite does not cause a read for each of its jobs.
        ("check_run", _) if matches!(body[kind]["check_suite"]["status"].str_or_empty(), "queued" | "in_progress") => {
            return Ok(Vec::new());
        }
        ("check_suite" | "check_run" | "workflow_run", "completed") => {
            return Ok(vec![parse_check_activity_event(&repo()?, &body[kind], sender)?]);
        }
        ("pull_request", "edited") if body["changes"]["base"].is_object() => {}
        ("pull_request", "converted_to_draft")
        | ("pull_request_review", "dismissed")
        | ("pull_request_review_thread", "resolved" | "unresolved") => {}
        _ => return Ok(Vec::new()),
    }
    let pull = &body["pull_request"];
    let at = body["updated_at"].parse_time().or(pull["updated_at"].parse_time());
    let actor = parse_actor(sender, TrustLevel::Anyone);
    Ok(vec![build_activity_event(parse_ticket(&repo()?, pull)?, action, actor, at)])
}

/// A commit status names no pull request. Its `branches` contain the commit, which need not be their head.
fn parse_status_events(repo: &Repository<'_>, status: &Value) -> Result<Vec<Event>, String> {
    let sha = status["sha"].parse_id("`sha`")?;
    let change = format!("status/{}", status["id"].scalar_to_string());
    let build_event = |branch: &Value| {
        let ticket = repo.new_head_ticket(branch["name"].str_or_empty(), &sha);
        let actor = parse_actor(&status["sender"], TrustLevel::Collaborator);
        build_activity_event(ticket, &change, actor, status["updated_at"].parse_time())
    };
    let branches = status["branches"].array_or_empty().iter().take(MAX_STATUS_BRANCHES);
    Ok(branches.filter(|branch| branch["commit"]["sha"] == sha).map(build_event).collect())
}

fn parse_event(source: ConnectionRef<'_>, kind: &str, body: &Value) -> Result<Option<Event>, String> {
    let repo = || parse_repository(source, &body["repository"]);
    let action = body["action"].str_or_empty();
    let issue = body.get("pull_request").unwrap_or(&body["issue"]);
    let issue_action = match (kind, action) {
        ("issue_comment" | "pull_request_review_comment", "created" | "edited") => {
            let change = if action == "edited" { CommentChange::Edited } else { CommentChange::Created };
            return parse_comment_event(&repo()?, issue, &body["comment"], change).map(Some);
        }
        ("pull_request_review", "submitted") => return parse_review_event(&repo()?, issue, &body["review"]),
        ("check_suite" | "check_run" | "workflow_run", "completed") => {
            let mut event = parse_checks_event(&repo()?, &body[kind], &body["sender"])?;
            // One successful check run does not imply that the others passed. The `check_suite` event follows it.
            event.take_if(|event| kind == "check_run" && event.kind == EventKind::ChecksPassed);
            return Ok(event.map(|event| mark_unconfirmed(source, event)));
        }
        ("push", _) => {
            let at =
                body["repository"]["pushed_at"].as_i64().map(|seconds| Time::from_millis(seconds.saturating_mul(1000)));
            return parse_push_event(&repo()?, body, &body["sender"], at).map(Some);
        }
        ("issues" | "pull_request", "opened") => IssueAction::Opened,
        ("issues", "edited") => IssueAction::Edited,
        ("issues" | "pull_request", "labeled") => IssueAction::Labelled(body["label"]["name"].str_or_empty()),
        ("pull_request", "closed") if is_merged(issue) => IssueAction::Merged,
        ("issues" | "pull_request", "closed") => IssueAction::Closed,
        ("issues" | "pull_request", "reopened") => IssueAction::Reopened,
        ("pull_request", "synchronize") => IssueAction::Pushed,
        ("pull_request", "ready_for_review") => IssueAction::ReadyForReview,
        _ => return Ok(None),
    };
    let at = issue[if action == "opened" { "created_at" } else { "updated_at" }].parse_time();
    parse_action_event(&repo()?, issue, issue_action, &body["sender"], at)
}

/// Only a user with repository access can change another user's issue, which implies a trust level. Labels set by the
/// author imply none, because an issue template can add them.
pub fn parse_action_event(
    repo: &Repository<'_>,
    issue: &Value,
    action: IssueAction<'_>,
    sender: &Value,
    at: Option<Time>,
) -> Result<Option<Event>, String> {
    let is_by_other_user =
        sender["id"].is_number() && issue["user"]["id"].is_number() && sender["id"] != issue["user"]["id"];
    let trust_level = match action {
        IssueAction::Opened | IssueAction::Pushed if is_by_other_user => TrustLevel::Anyone,
        IssueAction::Merged if !is_by_other_user => parse_author_association(issue).max(TrustLevel::Collaborator),
        _ if is_by_other_user => TrustLevel::Collaborator,
        _ => parse_author_association(issue),
    };
    let mut actor = parse_actor(sender, trust_level);
    // A bot may label any user's issue, so it gets the trust level of the issue's author.
    if actor.trust_level.is_none() && issue["user"]["type"] != "Bot" && !matches!(action, IssueAction::Merged) {
        actor.trust_level = Some(parse_author_association(issue));
    }
    Ok(action.into_event(&parse_ticket(repo, issue)?, &actor, at))
}

/// An inline comment uses its review's event key, so it is deduplicated against the review's own webhook.
pub fn parse_comment_event(
    repo: &Repository<'_>,
    issue: &Value,
    json: &Value,
    change: CommentChange,
) -> Result<Event, String> {
    let id = json["id"].parse_id("comment.id")?;
    let at = json[if change.is_edit() { "updated_at" } else { "created_at" }].parse_time();
    let key = match json["pull_request_review_id"].to_valid_id() {
        Some(review_id) if !change.is_edit() => format_review_key(&review_id),
        _ => change.format_event_key(&id, Some(at.unwrap_or_default())),
    };
    let thread = json.get("path").map(|_| json["in_reply_to_id"].to_valid_id().unwrap_or(id.clone()));
    let mut event = parse_authored_event(repo, issue, json, id)?;
    let resolvable = thread.is_some();
    event.comment = event.comment.map(|comment| Comment { edited: change.is_edit(), thread, resolvable, ..comment });
    Ok(Event { key, kind: EventKind::CommentAdded, at, ..event })
}

pub fn parse_review_event(repo: &Repository<'_>, issue: &Value, review: &Value) -> Result<Option<Event>, String> {
    let id = review["id"].parse_id("review.id")?;
    let verdict = parse_review_verdict(review);
    let event = parse_authored_event(repo, issue, review, format!("review-{id}"))?;
    let at = review["submitted_at"].parse_time();
    Ok(verdict.map(|_| Event { key: format_review_key(&id), kind: EventKind::ReviewSubmitted, at, verdict, ..event }))
}

fn parse_authored_event(repo: &Repository<'_>, issue: &Value, json: &Value, id: String) -> Result<Event, String> {
    let comment = Comment {
        url: json["html_url"].as_str().map(str::to_owned),
        ..markdown::parse_comment(id, json["body"].str_or_empty())
    };
    let actor = parse_actor(&json["user"], parse_author_association(json));
    Ok(Event { actor, ticket: Some(parse_ticket(repo, issue)?), comment: Some(comment), ..Event::default() })
}

pub fn parse_checks_event(repo: &Repository<'_>, check: &Value, sender: &Value) -> Result<Option<Event>, String> {
    let Some(result) = parse_check_result(check) else { return Ok(None) };
    let actor = parse_actor(sender, TrustLevel::Collaborator);
    result.into_event(parse_check_ticket(repo, check)?, &check["head_sha"], actor, parse_check_time(check)).map(Some)
}

/// Unlike that of [`parse_checks_event`], the event's key is different for each check and attempt.
pub fn parse_check_activity_event(repo: &Repository<'_>, check: &Value, sender: &Value) -> Result<Event, String> {
    let change = format!("check/{}", check["id"].scalar_to_string());
    let actor = parse_actor(sender, TrustLevel::Collaborator);
    Ok(build_activity_event(parse_check_ticket(repo, check)?, &change, actor, parse_check_time(check)))
}

fn parse_check_time(check: &Value) -> Option<Time> {
    check["completed_at"].parse_time().or(check["updated_at"].parse_time())
}

/// A check on a fork lists no pull request, and has either no `head_branch` or a different `head_repository`.
fn parse_check_ticket(repo: &Repository<'_>, check: &Value) -> Result<Ticket, String> {
    let branch = check.get("check_suite").unwrap_or(check)["head_branch"].str_or_empty();
    let has_other_head_repository =
        check.get("head_repository").is_some_and(|repository| repository["id"] != check["repository"]["id"]);
    // `pull_requests` also lists pull requests from this branch to other repositories.
    let targets_this_repository = |pull: &&Value| pull["base"]["repo"]["id"].scalar_to_string() == repo.id;
    let pull = check["pull_requests"].array_or_empty().iter().find(targets_this_repository);
    Ok(match pull.filter(|_| !has_other_head_repository) {
        Some(pull) => parse_ticket(repo, pull)?,
        None => repo.new_branch_ticket(Code {
            branch: branch.to_owned(),
            sha: check["head_sha"].str_or_empty().to_owned(),
            fork: branch.is_empty() || has_other_head_repository,
            ..Code::default()
        }),
    })
}

/// Marks a successful check suite as unconfirmed, so that enrichment verifies that the commit's other suites passed.
pub fn mark_unconfirmed(source: ConnectionRef<'_>, event: Event) -> Event {
    Event { unconfirmed: event.kind == EventKind::ChecksPassed && source.connection.token.is_some(), ..event }
}

pub fn parse_push_event(
    repo: &Repository<'_>,
    push: &Value,
    sender: &Value,
    at: Option<Time>,
) -> Result<Event, String> {
    let before = push["before"].parse_id("`before`")?;
    let after = push["after"].parse_id("`after`")?;
    let full_ref = push["ref"].str_or_empty();
    let kind = if after.bytes().all(|digit| digit == b'0') {
        EventKind::RefDeleted
    } else if full_ref.starts_with("refs/tags/") {
        EventKind::TagPushed
    } else {
        EventKind::Push
    };
    let branch = full_ref.splitn(3, '/').last().unwrap_or_default().to_owned();
    let mut ticket = repo.new_branch_ticket(Code { branch, sha: after.clone(), ..Code::default() });
    let message = push["head_commit"]["message"].str_or_empty();
    ticket.summary = message.lines().next().unwrap_or_default().to_owned();
    ticket.description = message.to_owned();
    let key = format!("push/{before}/{after}");
    let actor = parse_actor(sender, TrustLevel::Collaborator);
    Ok(Event { key, kind, at, actor, ticket: Some(ticket), ..Event::default() })
}
