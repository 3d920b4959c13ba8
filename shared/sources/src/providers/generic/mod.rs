//! Generic webhooks: any JSON, form or text body.

use std::collections::BTreeMap;

use beckon_domain::Time;
use beckon_domain::event::payload::Payload;
use beckon_domain::providers::{Connection, EventKind};
use beckon_domain::util::text;
use http::HeaderMap;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::ConnectionRef;
use crate::providers::shared::endpoint;
use crate::signature::request::get_header;
use crate::traits::{ParsedWebhook, WebhookSource};

/// A form or text grows when it is escaped as JSON: a quote to 2 bytes, and a control character to 6.
const MAX_ESCAPED_BYTES: usize = 9 << 20;

pub(crate) struct Generic;

impl WebhookSource for Generic {
    fn verify(
        &self,
        connection: &Connection,
        secret: &str,
        headers: &HeaderMap,
        body: &[u8],
        now: Time,
    ) -> Result<(), &'static str> {
        endpoint::verify(connection, secret, headers, body, now)
    }

    fn parse(&self, source: ConnectionRef<'_>, headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        let payload = parse_payload(get_header(headers, "content-type").unwrap_or_default(), body)?;
        let event_id = endpoint::find_event_id(source.connection, headers, &payload);
        Ok(endpoint::build_parsed_webhook(EventKind::Received.as_str(), EventKind::Received, event_id, payload))
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        match context.kind {
            None | Some(EventKind::Received) => endpoint::sign_sample(context, context.payload()),
            Some(_) => Err(context.unsupported_kind_error()),
        }
    }

    fn uses_standard_webhooks(&self, connection: &Connection, _secret: &str) -> bool {
        endpoint::uses_standard_webhooks(connection)
    }
}

/// Tries JSON regardless of `content_type`, because many senders label JSON as a form, which is curl's default.
fn parse_payload(content_type: &str, body: &[u8]) -> Result<Payload, String> {
    match endpoint::parse_json_payload(body) {
        Ok(payload) => Ok(payload),
        Err(_) if body.is_empty() => Ok(serde_json::Map::new().into()),
        Err(error) if content_type.contains("json") => Err(error),
        Err(_) if content_type.contains("x-www-form-urlencoded") => parse_form(body),
        Err(_) => convert_text(&String::from_utf8_lossy(body)),
    }
}

/// An object of strings. For a repeated name, the last value wins.
fn parse_form(body: &[u8]) -> Result<Payload, String> {
    // Collecting would buffer every pair, repeated names included, before it builds the map.
    let mut fields = BTreeMap::new();
    fields.extend(url::form_urlencoded::parse(body));
    check_escaped_size(fields.iter().map(|(name, value)| text::stored_len(name) + text::stored_len(value)).sum())?;
    Payload::from_serializable(&fields).map_err(|error| error.to_string())
}

fn convert_text(body: &str) -> Result<Payload, String> {
    check_escaped_size(text::stored_len(body))?;
    Payload::from_serializable(body).map_err(|error| error.to_string())
}

fn check_escaped_size(size: usize) -> Result<(), String> {
    (size <= MAX_ESCAPED_BYTES).ok_or_else(|| {
        format!(
            "the body takes {size} bytes as JSON text, and the limit is {MAX_ESCAPED_BYTES}; send binary data as Base64"
        )
    })
}
