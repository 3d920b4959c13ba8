//! Verifies Figma webhooks and parses them into events.

use std::collections::HashMap;

use beckon_domain::event::{Actor, Comment, Event, Membership};
use beckon_domain::providers::EventKind;
use beckon_domain::ticket::{Field, Named, Ticket};
use beckon_domain::util::json::{FieldSelection, RawJson};
use beckon_domain::util::text;
use serde::Deserialize;
use serde_json::Value;

use crate::common::json::{self, JsonExt, parse_named};
use crate::context::ConnectionRef;
use crate::markup::mentions;
use crate::signature;
use crate::traits::ParsedWebhook;

/// Prefixes the webhook's id in a project's aliases, until enrichment replaces it with the webhook's context.
pub const WEBHOOK_ALIAS_PREFIX: &str = "webhook:";

/// The part of a file that an event is about, and which becomes its ticket.
enum Subject {
    File,
    Thread { id: String },
    Node { id: String, status: Named },
    Version { id: String },
}

/// Figma does not sign webhooks. It sends the secret in the body, as `passcode`.
pub fn verify(secret: &str, body: &[u8]) -> Result<(), &'static str> {
    #[derive(Deserialize)]
    struct PasscodeField {
        passcode: String,
    }
    let PasscodeField { passcode } = serde_json::from_slice(body).map_err(|_| "the body has no passcode")?;
    signature::constant_time_eq(secret, &passcode).ok_or("the passcode does not match the connection's webhook_secret")
}

pub fn remove_passcode(body: &[u8]) -> Vec<u8> {
    let omit_passcode =
        |name: &str, _: RawJson<'_>| if name == "passcode" { FieldSelection::Omit } else { FieldSelection::Keep };
    let object = RawJson::parse(body).ok().filter(|json| json.is_object());
    object.unwrap_or(RawJson::EMPTY_OBJECT).to_compact_json(&omit_passcode).into()
}

pub fn parse(source: ConnectionRef<'_>, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let body = json::parse_webhook_body(bytes)?;
    let event_type = body["event_type"].as_str().ok_or("the body has no event_type")?;
    let at = body["timestamp"].parse_time();
    // An event whose key repeats is distinguished by `began_at`.
    let repeatable_event = |kind, key| Event { key, kind, at, began_at: at, ..Event::default() };
    let (mut event, subject) = match event_type {
        "FILE_COMMENT" => {
            let comment = parse_comment(&body)?;
            let subject = Subject::Thread { id: comment.thread.clone().unwrap_or_default() };
            let key = format!("comment/{}", comment.id);
            (Event { key, kind: EventKind::CommentAdded, at, comment: Some(comment), ..Event::default() }, subject)
        }
        "DEV_MODE_STATUS_UPDATE" => {
            let id = Value::from(body["node_id"].str_or_empty().replace([':', ';'], "-")).parse_id("node_id")?;
            let status = body["status"].parse_id("status")?;
            let event = repeatable_event(EventKind::DevStatusChanged, format!("status/{status}"));
            let status = Named { name: status.to_lowercase(), aliases: vec![status.replace('_', " ")], id: status };
            (event, Subject::Node { id, status })
        }
        "FILE_VERSION_UPDATE" => {
            let subject = Subject::Version { id: body["version_id"].parse_id("version_id")? };
            (Event { key: "named".to_owned(), kind: EventKind::VersionNamed, at, ..Event::default() }, subject)
        }
        "LIBRARY_PUBLISH" => (repeatable_event(EventKind::LibraryPublished, "published".to_owned()), Subject::File),
        "FILE_UPDATE" => (repeatable_event(EventKind::FileUpdated, "updated".to_owned()), Subject::File),
        _ => return Ok(ParsedWebhook::new(event_type, None)),
    };
    event.ticket = Some(parse_ticket(source, &body, subject)?);
    // Anyone with a file's link may be able to comment. Every other event requires a seat.
    let membership = if event.comment.is_some() { Membership::Outsider } else { Membership::Member };
    let account = parse_named(&body["triggered_by"], &["handle"])
        .unwrap_or_else(|| Named { name: "Figma".to_owned(), ..Named::default() });
    event.actor = Actor { account, membership, trust_level: None };
    Ok(ParsedWebhook::new(event_type, [event]))
}

fn parse_ticket(source: ConnectionRef<'_>, body: &Value, subject: Subject) -> Result<Ticket, String> {
    let file_key = body["file_key"].parse_id("file_key")?;
    let (id_suffix, url_suffix) = match &subject {
        Subject::File => ("file".to_owned(), String::new()),
        Subject::Thread { id } => (format!("comment.{id}"), format!("#{id}")),
        Subject::Node { id, .. } => (format!("node.{id}"), format!("?node-id={id}")),
        Subject::Version { id } => (format!("version.{id}"), format!("?version-id={id}")),
    };
    let can_enrich = source.connection.token.is_some();
    let webhook_id = body["webhook_id"].parse_id("webhook_id").ok().filter(|_| can_enrich);
    let aliases = Vec::from_iter(webhook_id.map(|id| format!("{WEBHOOK_ALIAS_PREFIX}{id}")));
    let paragraphs = [&body["label"], &body["description"], &body["change_message"]].map(JsonExt::str_or_empty);
    Ok(Ticket {
        url: format!("https://www.figma.com/design/{file_key}{url_suffix}"),
        project: Some(Named { id: format!("file:{file_key}"), name: format!("file:{file_key}"), aliases }),
        status: if let Subject::Node { status, .. } = subject { Some(status) } else { None },
        summary: body["file_name"].scalar_to_string(),
        description: paragraphs.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n"),
        missing: Vec::from_iter(can_enrich.then_some(Field::Project)),
        ..source.new_ticket(format!("{file_key}.{id_suffix}"), format!("{file_key}{}", url_suffix.replace('?', "#")))
    })
}

fn parse_comment(body: &Value) -> Result<Comment, String> {
    let id = body["comment_id"].parse_id("comment_id")?;
    let fragments = body["comment"].array_or_empty();
    // Reversed, so that the first entry for an id wins.
    let mentioned_users = body["mentions"].array_or_empty().iter().rev();
    let handles_by_id: HashMap<_, _> = mentioned_users
        .map(|user| (user["id"].scalar_to_string(), text::to_single_line(user["handle"].str_or_empty(), 200)))
        .collect();
    let render_fragment = |fragment: &Value| match handles_by_id.get(&fragment["mention"].scalar_to_string()) {
        Some(handle) if !fragment["mention"].is_null() => format!("@{handle}"),
        _ => fragment["text"].scalar_to_string(),
    };
    let leading_account_id = fragments.first().map(|first| first["mention"].scalar_to_string());
    Ok(Comment {
        thread: Some(body["parent_id"].parse_id("parent_id").unwrap_or(id.clone())),
        body: mentions::join_with_leading_mention(leading_account_id, fragments.iter().map(render_fragment)),
        mentions: body["comment"].collect_field("mention"),
        handles: mentions::find_handles(&body["comment"].collect_field("text").join(" ")),
        id,
        ..Comment::default()
    })
}
