//! Verifies requests from Slack's Events API and parses them into message events.

use beckon_domain::Time;
use beckon_domain::event::ChatContext;
use beckon_domain::providers::Source;
use beckon_domain::ticket::Named;
use http::HeaderMap;
use serde_json::Value;

use crate::common::json::{self, JsonExt};
use crate::markup::chat::unescape_markup;
use crate::providers::shared::chat::build_message_event;
use crate::signature;
use crate::signature::request::check_timestamp;
use crate::traits::ParsedWebhook;

struct MessageText {
    /// As the user typed it, without mentions of the bot.
    text: String,
    mentions_bot: bool,
}

fn build_signed_payload(timestamp: &str, body: &[u8]) -> Vec<u8> {
    [b"v0:", timestamp.as_bytes(), b":", body].concat()
}

/// The `X-Slack-Signature` that Slack would send with `timestamp` and `body`.
pub fn sign(secret: &str, timestamp: &str, body: &[u8]) -> String {
    format!("v0={}", signature::sign_hex(secret, &build_signed_payload(timestamp, body)))
}

pub fn verify(secret: &str, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), &'static str> {
    let get_header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let timestamp = get_header("x-slack-request-timestamp").ok_or("X-Slack-Request-Timestamp is missing")?;
    let digest = get_header("x-slack-signature")
        .and_then(|value| value.strip_prefix("v0="))
        .ok_or("X-Slack-Signature is missing")?;
    if !signature::verify_hex(secret, &build_signed_payload(timestamp, body), digest) {
        return Err("the signature does not match; webhook_secret must be the app's signing secret");
    }
    check_timestamp(timestamp, now)
}

pub fn parse(bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let body = json::parse_webhook_body(bytes)?;
    let event = &body["event"];
    let name = event["type"].as_str().or(body["type"].as_str()).ok_or("the body has no type")?;
    let mut parsed = ParsedWebhook::new(name, None);
    if name == "url_verification" {
        parsed.challenge = body["challenge"].as_str().map(str::to_owned);
    }
    if !is_new_user_message(name, event) {
        return Ok(parsed);
    }
    let MessageText { text, mentions_bot } = extract_text(event["text"].str_or_empty(), find_bot_user_id(&body));
    let is_direct = event["channel_type"] == "im";
    let addressed = is_direct || mentions_bot || name == "app_mention";
    let parent_ts = event["thread_ts"].as_str();
    // A message that does not address the bot matters only in a thread, where it can answer a question.
    if !addressed && parent_ts.is_none() {
        return Ok(parsed);
    }
    let message_ts = event["ts"].str_or_empty();
    let chat = ChatContext {
        source: Source::Slack,
        site: body["team_id"].str_or_empty().to_owned(),
        channel: event["channel"].str_or_empty().to_owned(),
        // All direct messages form one conversation, whether or not they are threaded.
        thread: (!is_direct).then(|| parent_ts.unwrap_or(message_ts).to_owned()),
        addressed,
        always_addressed: is_direct,
        service_url: None,
    };
    let user_id = event["user"].str_or_empty();
    let sender = Named { id: user_id.to_owned(), name: user_id.to_owned(), aliases: Vec::new() };
    // One mention arrives as two events with different ids, so the key is the message's `ts`.
    parsed.events.push(build_message_event(message_ts, sender, &text, chat)?);
    Ok(parsed)
}

fn is_new_user_message(event_type: &str, event: &Value) -> bool {
    matches!(event_type, "message" | "app_mention")
        && matches!(event["subtype"].str_or_empty(), "" | "thread_broadcast" | "file_share")
        && event["bot_id"].is_null()
        && event["edited"].is_null()
}

fn find_bot_user_id(body: &Value) -> Option<&str> {
    let installations = body["authorizations"].array_or_empty().iter();
    installations
        .filter(|installation| installation["is_bot"] == true)
        .find_map(|installation| installation["user_id"].as_str())
}

/// Resolves the `<target|label>` tags in Slack's `markup`.
fn extract_text(markup: &str, bot_user_id: Option<&str>) -> MessageText {
    let mut fragments = markup.split('<');
    let mut text = fragments.next().unwrap_or_default().to_owned();
    let mut mentions_bot = false;
    for fragment in fragments {
        let (tag, rest) = fragment.split_once('>').unwrap_or(("", fragment));
        let (target, label) = tag.split_once('|').unwrap_or((tag, tag));
        match target.strip_prefix('@') {
            Some(user_id) if Some(user_id) == bot_user_id => mentions_bot = true,
            // Slack links a bare domain automatically, and keeps the typed text as the label.
            _ if target.ends_with(label) => text.push_str(label),
            _ => text.push_str(target),
        }
        text.push_str(rest);
    }
    MessageText { text: unescape_markup(&text), mentions_bot }
}
