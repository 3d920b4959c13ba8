//! Verifies Notion webhooks and parses them into signals, which identify a page or comment to read from the API.

use beckon_domain::event::Event;
use beckon_domain::providers::EventKind;
use beckon_domain::ticket::{Field, Ticket};
use http::HeaderMap;

use crate::common::json::{self, JsonExt};
use crate::context::ConnectionRef;
use crate::signature;
use crate::signature::request::get_header;
use crate::traits::ParsedWebhook;

/// Precedes the comment's id in the event key of a comment signal.
pub const COMMENT_SIGNAL_PREFIX: &str = "signal/comment/";
/// A handshake is parsed before authentication, so only this much of its body is read.
const MAX_HANDSHAKE_BYTES: usize = 1024;

pub fn verify(secret: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), &'static str> {
    let header = get_header(headers, "x-notion-signature").ok_or("X-Notion-Signature is missing")?;
    let is_valid = header.strip_prefix("sha256=").is_some_and(|digest| signature::verify_hex(secret, body, digest));
    is_valid.ok_or("the signature does not match; webhook_secret must be the subscription's verification token")
}

pub fn parse_verification_token(body: &[u8]) -> Option<String> {
    let handshake = json::parse_webhook_body(&body[..body.len().min(MAX_HANDSHAKE_BYTES)]).ok()?;
    handshake["verification_token"].parse_id("verification_token").ok()
}

pub fn parse(source: ConnectionRef<'_>, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let body = json::parse_webhook_body(bytes)?;
    let event_type = body["type"]
        .as_str()
        .or(body.get("verification_token").map(|_| "verification"))
        .ok_or("the body has no type")?;
    let parse_entity_id = || body["entity"]["id"].parse_id("entity.id");
    let build_signal = |key, page_id| Event {
        key,
        kind: EventKind::Signal,
        at: body["timestamp"].parse_time(),
        ticket: Some(Ticket { missing: Field::ALL.to_vec(), ..source.new_ticket(page_id, String::new()) }),
        ..Event::default()
    };
    let signal = match event_type {
        "page.created" | "page.properties_updated" | "page.deleted" | "page.undeleted" => {
            Some(build_signal(format!("signal/{}", body["id"].parse_id("id")?), parse_entity_id()?))
        }
        "comment.created" => {
            let key = format!("{COMMENT_SIGNAL_PREFIX}{}", parse_entity_id()?);
            Some(build_signal(key, body["data"]["page_id"].parse_id("data.page_id")?))
        }
        _ => None,
    };
    Ok(ParsedWebhook::new(event_type, signal))
}
