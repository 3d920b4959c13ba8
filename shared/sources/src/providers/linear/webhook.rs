//! Verifies Linear webhooks and parses them into events. `webhookId` identifies the subscription, not the delivery, so
//! no event key uses it.

use beckon_domain::Time;
use beckon_domain::event::{Comment, Event};
use beckon_domain::providers::EventKind;
use beckon_domain::ticket::{Field, Named, Ticket};
use beckon_domain::util::time::MINUTE;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::types::{get_nodes, is_cancelled, parse_actor, parse_ticket};
use crate::common::json::{self, JsonExt};
use crate::context::ConnectionRef;
use crate::markup::markdown;
use crate::providers::shared::comment::CommentChange;
use crate::signature;
use crate::signature::request::get_header;
use crate::traits::ParsedWebhook;

/// Fields that change automatically, as a side effect of another change, or with an agent session's own webhook.
const IGNORED_FIELDS: [&str; 7] =
    ["updatedAt", "sortOrder", "boardOrder", "prioritySortOrder", "subIssueSortOrder", "subscriberIds", "delegateId"];

/// Linear signs the body only, so the timestamp is read from there. Each retry is signed with a new timestamp.
pub fn verify(secret: &str, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), &'static str> {
    #[derive(Deserialize)]
    struct TimestampField {
        #[serde(rename = "webhookTimestamp")]
        millis: f64,
    }
    let digest = get_header(headers, "linear-signature").ok_or("Linear-Signature is missing")?;
    if !signature::verify_hex(secret, body, digest) {
        return Err("the signature does not match; webhook_secret must be the webhook's signing secret");
    }
    let TimestampField { millis } = serde_json::from_slice(body).map_err(|_| "the body has no webhookTimestamp")?;
    let sent_at = Time::from_millis(millis as i64);
    (now.since(sent_at).max(sent_at.since(now)) <= MINUTE)
        .ok_or("webhookTimestamp differs from the server's clock by over a minute")
}

pub fn parse(source: ConnectionRef<'_>, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let body = json::parse_webhook_body(bytes)?;
    let kind = body["type"].as_str().ok_or("the body has no type")?;
    let action = body["action"].str_or_empty();
    let data = &body["data"];
    let event = match (kind, action) {
        ("Issue", "create" | "update" | "remove") => Some(parse_issue_event(source, &body)?)
            .filter(|event| event.began_at.is_none() || !event.changed.is_empty()),
        ("Comment", "create" | "update")
            if data["issueId"].is_string() && data["isArtificialAgentSessionRoot"] != true =>
        {
            let change = if action == "update" { CommentChange::Edited } else { CommentChange::Created };
            Some(parse_comment_event(source, data, &find_comment_author(&body), body["url"].str_or_empty(), change)?)
        }
        ("AgentSessionEvent", "created" | "prompted") if body["agentSession"]["issue"].is_object() => {
            Some(parse_session_event(source, &body)?)
        }
        _ => None,
    };
    Ok(ParsedWebhook::new(format!("{kind}.{action}"), event))
}

fn find_comment_author(body: &Value) -> Value {
    let data = &body["data"];
    if data["externalUserId"].is_string() {
        json!({"id": data["externalUserId"], "type": "external"})
    } else if body["actor"].is_object() {
        body["actor"].clone()
    } else {
        json!({"id": data["userId"], "name": data["user"]["name"]})
    }
}

fn parse_issue_event(source: ConnectionRef<'_>, body: &Value) -> Result<Event, String> {
    let data = &body["data"];
    let before = &body["updatedFrom"];
    let action = body["action"].str_or_empty();
    let creator = json!({"id": data["creatorId"]});
    let external = json!({"id": data["externalUserCreatorId"], "type": "external"});
    let user = match action {
        "create" if external["id"].is_string() => &external,
        "create" if !body["actor"].is_object() => &creator,
        _ => &body["actor"],
    };
    let action = if data["trashed"] == true { "remove" } else { action };
    let mut ticket = parse_ticket(source, data, body["url"].str_or_empty())?;
    let at = data["updatedAt"].parse_time();
    // Older payloads also list fields that were null and still are.
    let differs = |(field, old): &(&String, &Value)| data[field] != **old && !IGNORED_FIELDS.contains(&field.as_str());
    let changed: Vec<_> = before
        .as_object()
        .into_iter()
        .flatten()
        .filter(differs)
        .map(|(field, _)| normalize_field_name(field))
        .collect();
    let is_new =
        |label: &&Value| before.get("labelIds").is_some_and(|old| !old.array_or_empty().contains(&label["id"]));
    let labels_added =
        get_nodes(&data["labels"]).iter().filter(is_new).map(|label| label["name"].scalar_to_string()).collect();
    let assigned = changed.iter().any(|field| field == "assignee") && ticket.assignee.is_some();
    ticket.closed |= action == "remove";
    ticket.cancelled = is_cancelled(data, action == "remove");
    let event = Event { at, actor: parse_actor(source, user), ticket: Some(ticket), ..Event::default() };
    Ok(match action {
        "create" => Event { key: "created".to_owned(), ..event },
        "remove" => {
            let key = "removed".to_owned();
            let changed = vec!["status".to_owned()];
            Event { key, kind: EventKind::StatusChanged, at: body["createdAt"].parse_time(), changed, ..event }
        }
        _ => {
            let kind = if assigned { EventKind::IssueAssigned } else { EventKind::IssueUpdated };
            Event {
                key: "updated".to_owned(),
                kind,
                began_at: Some(at.ok_or("the issue has no updatedAt")?),
                changed,
                labels_added,
                ..event
            }
        }
    })
}

fn normalize_field_name(field: &str) -> String {
    match field {
        "stateId" => "status".to_owned(),
        "assigneeId" => "assignee".to_owned(),
        "labelIds" => "labels".to_owned(),
        other => other.to_lowercase(),
    }
}

pub fn parse_comment_event(
    source: ConnectionRef<'_>,
    data: &Value,
    user: &Value,
    link: &str,
    change: CommentChange,
) -> Result<Event, String> {
    let id = data["id"].parse_id("comment.id")?;
    let at = data[if change.is_edit() { "updatedAt" } else { "createdAt" }].parse_time();
    let issue = if data["issue"]["id"].is_string() { data["issue"].clone() } else { json!({"id": data["issueId"]}) };
    let key = change.format_event_key(&id, at);
    // Threads have only one level of replies.
    let thread = data["parentId"].to_valid_id().unwrap_or(id.clone());
    let url = Some(link.to_owned()).filter(|link| !link.is_empty());
    let comment = Comment {
        edited: change.is_edit(),
        thread: Some(thread),
        url,
        ..markdown::parse_comment(id, data["body"].str_or_empty())
    };
    let actor = parse_actor(source, user);
    let ticket = Some(parse_ticket(source, &issue, link)?);
    Ok(Event { key, kind: EventKind::CommentAdded, at, actor, ticket, comment: Some(comment), ..Event::default() })
}

/// A mention or a prompt uses its comment's event key, so it is deduplicated against the comment's own webhook.
fn parse_session_event(source: ConnectionRef<'_>, body: &Value) -> Result<Event, String> {
    let session = &body["agentSession"];
    let prompt = &body["agentActivity"];
    let id = session["id"].parse_id("agentSession.id")?;
    let root = &session["comment"];
    let build_comment_event = |ids: [&Value; 2], text: &Value, user: &Value| {
        let id = ids.into_iter().find(|id| id.is_string());
        let data = json!({
            "id": id, "body": text, "issue": session["issue"], "createdAt": body["createdAt"], "parentId": root["id"],
        });
        parse_comment_event(source, &data, user, "", CommentChange::Created)
    };
    let event = if body["action"] == "prompted" {
        // Without an account the actor would be Linear itself, which is allowed to stop work.
        let user_by_id = json!({"id": prompt["userId"]});
        let user = prompt.get("user").filter(|user| user.is_object()).unwrap_or(&user_by_id);
        let event = build_comment_event([&prompt["sourceCommentId"], &prompt["id"]], &prompt["content"]["body"], user)?;
        if prompt["signal"] == "stop" { Event { kind: EventKind::Stop, comment: None, ..event } } else { event }
    } else if root["userId"].is_string() && root["userId"] != body["appUserId"] {
        build_comment_event([&session["sourceCommentId"], &root["id"]], &root["body"], &session["creator"])?
    } else {
        // The issue was delegated to the app. The session's comment is a generated placeholder.
        let mut ticket = parse_ticket(source, &session["issue"], "")?;
        ticket.missing.retain(|field| *field != Field::Assignee);
        let assignee =
            Some(Named { id: body["appUserId"].scalar_to_string(), name: "Beckon".to_owned(), aliases: Vec::new() });
        let key = format!("session/{id}");
        let at = body["createdAt"].parse_time();
        let actor = parse_actor(source, &session["creator"]);
        Event {
            key,
            kind: EventKind::IssueAssigned,
            at,
            actor,
            ticket: Some(Ticket { assignee, ..ticket }),
            ..Event::default()
        }
    };
    Ok(Event { session: Some(id), ..event })
}
