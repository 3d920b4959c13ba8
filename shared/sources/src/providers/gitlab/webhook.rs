//! Parses GitLab webhooks into events. GitLab's event UUID is not unique per event, so keys are derived from the body.

use beckon_domain::Time;
use beckon_domain::code_host::CheckState;
use beckon_domain::event::{Comment, Event, ReviewVerdict};
use beckon_domain::providers::{EventKind, TrustLevel};
use beckon_domain::ticket::{Code, Field, Ticket};
use beckon_domain::util::text;
use http::HeaderMap;
use serde_json::{Value, json};

use super::branch_pipelines::mark_unconfirmed;
use super::pipelines::parse_status;
use super::types::{parse_actor, parse_repository, parse_ticket, parse_user};
use crate::common::json::{self, JsonExt};
use crate::context::ConnectionRef;
use crate::markup::markdown;
use crate::providers::shared::code_host::{CheckResult, IssueAction, Repository, build_activity_event};
use crate::providers::shared::comment::CommentChange;
use crate::signature::request::get_header;
use crate::signature::{self, standard_webhooks};
use crate::traits::ParsedWebhook;

/// Whether `secret` is a signing token, which signs requests, instead of a secret token, which is sent as it is.
pub fn is_signing_token(secret: &str) -> bool {
    secret.starts_with(standard_webhooks::SECRET_PREFIX)
}

/// With a signing token, `X-Gitlab-Token` alone is rejected.
pub fn verify(secret: &str, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), &'static str> {
    if is_signing_token(secret) {
        return standard_webhooks::verify(secret, headers, body, now);
    }
    let token =
        get_header(headers, "x-gitlab-token").ok_or("X-Gitlab-Token is missing; give the webhook a secret token")?;
    signature::constant_time_eq(secret, token).ok_or("the token does not match the connection's webhook_secret")
}

pub fn parse(source: ConnectionRef<'_>, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let body = json::parse_webhook_body(bytes)?;
    let kind = body["object_kind"].as_str().ok_or("the body has no object_kind")?;
    let attributes = &body["object_attributes"];
    let repo = || parse_repository(source, &body["project"], &attributes["project_id"]);
    let user = &body["user"];
    let events = match (kind, attributes["noteable_type"].str_or_empty()) {
        ("issue" | "merge_request", _) => parse_change_events(&repo()?, &body)?,
        ("note", noteable_type @ ("Issue" | "MergeRequest" | "Commit")) if attributes["system"] != true => {
            let ticket = match noteable_type {
                "Commit" => parse_commit_ticket(&repo()?, &body["commit"])?,
                _ => parse_ticket(&repo()?, body.get("issue").unwrap_or(&body["merge_request"]))?,
            };
            let note = Note {
                json: attributes,
                author: user,
                discussion_id: &attributes["discussion_id"],
                is_confidential: body["event_type"] == "confidential_note",
                change: if attributes["action"] == "update" { CommentChange::Edited } else { CommentChange::Created },
            };
            vec![parse_note_event(ticket, note)?]
        }
        ("push", _) => Vec::from_iter(parse_push_event(source, &body)?),
        ("pipeline", _) => {
            let event = parse_pipeline_event(&repo()?, attributes, &body["merge_request"], user)?;
            Vec::from_iter(event.map(|event| mark_unconfirmed(source, event)))
        }
        _ => Vec::new(),
    };
    Ok(ParsedWebhook::new(format!("{kind}.{}", attributes["action"].str_or_empty()).trim_end_matches('.'), events))
}

/// One update can report new commits, the end of draft status and added labels, each as a separate event.
fn parse_change_events(repo: &Repository<'_>, body: &Value) -> Result<Vec<Event>, String> {
    let attributes = &body["object_attributes"];
    let changes = &body["changes"];
    let user = &body["user"];
    let mut ticket = parse_ticket(repo, attributes)?;
    let action = attributes["action"].str_or_empty();
    if action == "open" || (user["id"].is_number() && user["id"] == attributes["author_id"]) {
        ticket.author = parse_user(user);
        ticket.missing.retain(|field| *field != Field::Author);
    }
    let previous_labels = changes["labels"]["previous"].collect_field("title");
    let current_labels = changes["labels"]["current"].collect_field("title");
    let at = attributes[if action == "open" { "created_at" } else { "updated_at" }].parse_time();
    let actions = match action {
        "open" => vec![IssueAction::Opened],
        "close" => vec![IssueAction::Closed],
        "merge" => vec![IssueAction::Merged],
        "reopen" => vec![IssueAction::Reopened],
        "approval" | "approved" => {
            return Ok(vec![parse_approval_event(ticket, user, attributes["actioned_at"].parse_time())]);
        }
        "update" => {
            let added_labels = current_labels.iter().filter(|label| !previous_labels.contains(label));
            let mut actions = list_update_actions(attributes, changes);
            actions.extend(added_labels.take(50).map(|label| IssueAction::Labelled(label)));
            actions
        }
        _ => Vec::new(),
    };
    let mut events: Vec<_> =
        actions.into_iter().filter_map(|action| parse_action_event(&ticket, action, user, at)).collect();
    // Requested changes, resolved threads and a new target branch are each an `update` that fires no rule.
    if events.is_empty() && ticket.code.is_some() {
        events.push(build_activity_event(ticket, action, parse_actor(user, TrustLevel::Anyone), at));
    }
    Ok(events)
}

/// A push fires no rule, but one to a base branch can cause conflicts. Its payload has no timestamp.
fn parse_push_event(source: ConnectionRef<'_>, push: &Value) -> Result<Option<Event>, String> {
    let Some(branch) = push["ref"].str_or_empty().strip_prefix("refs/heads/") else { return Ok(None) };
    let repo = parse_repository(source, &push["project"], &push["project_id"])?;
    let user = json!({"id": push["user_id"], "username": push["user_username"]});
    Ok(Some(build_push_event(&repo, branch, &push["after"].parse_id("`after`")?, &user, None)))
}

pub fn build_push_event(repo: &Repository<'_>, branch: &str, sha: &str, user: &Value, at: Option<Time>) -> Event {
    let actor = parse_actor(user, TrustLevel::Collaborator);
    build_activity_event(repo.new_head_ticket(branch, sha), &format!("push/{sha}"), actor, at)
}

fn list_update_actions(attributes: &Value, changes: &Value) -> Vec<IssueAction<'static>> {
    let mut actions = Vec::new();
    if attributes["oldrev"].is_string() {
        actions.push(IssueAction::Pushed);
    }
    if changes["draft"]["previous"] == true && changes["draft"]["current"] == false {
        actions.push(IssueAction::ReadyForReview);
    }
    if changes["title"].is_object() || changes["description"].is_object() {
        actions.push(IssueAction::Edited);
    }
    actions
}

/// A payload has no role for the user. Merging and labelling require one, so they imply a trust level.
pub fn parse_action_event(ticket: &Ticket, action: IssueAction<'_>, user: &Value, at: Option<Time>) -> Option<Event> {
    let trust_level = if matches!(action, IssueAction::Merged | IssueAction::Labelled(_)) {
        TrustLevel::Collaborator
    } else {
        TrustLevel::Anyone
    };
    action.into_event(ticket, &parse_actor(user, trust_level), at)
}

/// The event key is the approver and the head SHA, so each user approves a commit at most once.
pub fn parse_approval_event(ticket: Ticket, user: &Value, at: Option<Time>) -> Event {
    let sha = ticket.code.as_ref().map_or("", |code| &code.sha);
    let actor = parse_actor(user, TrustLevel::Anyone);
    let key = text::to_single_line(&format!("approval/{}/{sha}", actor.account.id), 400);
    let kind = EventKind::ReviewSubmitted;
    let verdict = Some(ReviewVerdict::Approved);
    Event { key, kind, at, verdict, actor, ticket: Some(ticket), ..Event::default() }
}

fn parse_commit_ticket(repo: &Repository<'_>, json: &Value) -> Result<Ticket, String> {
    let sha = json["id"].parse_id("commit.id")?;
    let message = json["message"].scalar_to_string();
    let Ticket { url, code, .. } = repo.new_branch_ticket(Code { sha: sha.clone(), ..Code::default() });
    let summary = message.lines().next().unwrap_or_default().to_owned();
    Ok(Ticket {
        url,
        code,
        summary,
        description: message,
        ..repo.new_ticket(&format!("commit.{sha}"), &format!("@{sha}"))
    })
}

/// A note, with the fields that a webhook and the API put in different objects.
pub struct Note<'a> {
    pub json: &'a Value,
    pub author: &'a Value,
    pub discussion_id: &'a Value,
    /// Whether it came in a `confidential_note` webhook.
    pub is_confidential: bool,
    pub change: CommentChange,
}

pub fn parse_note_event(ticket: Ticket, note: Note<'_>) -> Result<Event, String> {
    let Note { json, change, .. } = note;
    let id = json["id"].parse_id("note.id")?;
    let at = json[if change.is_edit() { "updated_at" } else { "created_at" }].parse_time();
    let key = change.format_event_key(&id, at);
    let internal = note.is_confidential || json["internal"] == true || json["confidential"] == true;
    // A webhook has neither `resolvable` nor `resolved`.
    let is_in_open_thread = matches!(json["type"].str_or_empty(), "DiffNote" | "DiscussionNote")
        && json["resolved"] != true
        && json["resolved_at"].is_null();
    let is_on_merge_request = ticket.code.as_ref().is_some_and(|code| !code.base_branch.is_empty());
    let comment = Comment {
        edited: change.is_edit(),
        internal,
        resolvable: is_on_merge_request && is_in_open_thread && !internal,
        thread: note.discussion_id.to_valid_id(),
        url: Some(format!("{}#note_{id}", ticket.url)),
        ..markdown::parse_comment(id, json.get("note").unwrap_or(&json["body"]).str_or_empty())
    };
    let kind = EventKind::CommentAdded;
    let actor = parse_actor(note.author, TrustLevel::Anyone);
    Ok(Event { key, kind, at, actor, ticket: Some(ticket), comment: Some(comment), ..Event::default() })
}

pub fn parse_pipeline_event(
    repo: &Repository<'_>,
    pipeline: &Value,
    merge_request: &Value,
    user: &Value,
) -> Result<Option<Event>, String> {
    if !is_pipeline_reported(pipeline) {
        return Ok(None);
    }
    let ticket = if merge_request.is_object() {
        parse_ticket(repo, merge_request)?
    } else {
        repo.new_head_ticket(pipeline["ref"].str_or_empty(), pipeline["sha"].str_or_empty())
    };
    let actor = parse_actor(user, TrustLevel::Collaborator);
    let at = pipeline["finished_at"].parse_time();
    let result = match pipeline["status"].str_or_empty() {
        "success" => CheckResult::Passed,
        "failed" => CheckResult::Failed,
        status => {
            let change = format!("pipeline/{}/{status}", pipeline["id"].scalar_to_string());
            return Ok(Some(build_activity_event(ticket, &change, actor, pipeline["updated_at"].parse_time().or(at))));
        }
    };
    result.into_event(ticket, &pipeline["sha"], actor, at).map(Some)
}

/// Whether `pipeline` has ended or waits for a manual job. A child pipeline's result is reported by its parent.
pub fn is_pipeline_reported(pipeline: &Value) -> bool {
    pipeline["source"] != "parent_pipeline" && parse_status(&pipeline["status"]) != CheckState::Pending
}
