//! Signing schemes and deduplication keys of the endpoints that users' own applications post to.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::event::payload::{Payload, format_text, get_path};
use beckon_domain::providers::endpoint::{DuplicateKey, EndpointConfig, SigningScheme};
use beckon_domain::providers::{Connection, EventKind};
use http::HeaderMap;
use serde_json::Value;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::signature::request::{
    MAX_SIGNATURES, SIGNATURE_MISMATCH, check_timestamp, get_header, verify_hub_signature,
};
use crate::signature::{self, standard_webhooks};
use crate::traits::ParsedWebhook;

/// Verifies the request with the connection's `signing` scheme, if it has one.
pub fn verify(
    connection: &Connection,
    secret: &str,
    headers: &HeaderMap,
    body: &[u8],
    now: Time,
) -> Result<(), &'static str> {
    let config = EndpointConfig::new(connection);
    match config.signing {
        None => Ok(()),
        Some(SigningScheme::Standard) => standard_webhooks::verify(secret, headers, body, now),
        Some(SigningScheme::GitHub) => verify_hub_signature(secret, headers, body),
        Some(SigningScheme::Stripe) => verify_stripe_signature(secret, headers, body, now),
        Some(SigningScheme::Hmac) => {
            let header = get_header(headers, config.signature_header)
                .ok_or("the header named by signature_header is missing")?;
            verify_plain_hmac(secret, header, body)
        }
    }
}

fn verify_stripe_signature(secret: &str, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), &'static str> {
    let header = get_header(headers, "stripe-signature").ok_or("Stripe-Signature is missing")?;
    let entries = header.split(',').map(str::trim);
    let timestamp = entries.clone().find_map(|entry| entry.strip_prefix("t=")).ok_or("Stripe-Signature has no t=")?;
    let signed_payload = [timestamp.as_bytes(), b".", body].concat();
    let mut digests = entries.filter_map(|entry| entry.strip_prefix("v1=")).take(MAX_SIGNATURES);
    digests.any(|digest| signature::verify_hex(secret, &signed_payload, digest)).ok_or(SIGNATURE_MISMATCH)?;
    check_timestamp(timestamp, now)
}

/// `header` is a digest in hexadecimal or Base64, optionally prefixed with `sha256=`.
fn verify_plain_hmac(secret: &str, header: &str, body: &[u8]) -> Result<(), &'static str> {
    let encoded = header.trim_start_matches("sha256=");
    let digest = hex::decode(encoded).ok().or_else(|| BASE64_STANDARD.decode(encoded).ok());
    digest.is_some_and(|digest| signature::verify(secret.as_bytes(), body, &digest)).ok_or(SIGNATURE_MISMATCH)
}

pub fn uses_standard_webhooks(connection: &Connection) -> bool {
    EndpointConfig::new(connection).signing == Some(SigningScheme::Standard)
}

pub fn parse_json_payload(body: &[u8]) -> Result<Payload, String> {
    Payload::parse(body).map_err(|error| format!("the body is not JSON: {error}"))
}

/// Reads the sender's event id from the connection's `duplicate_key`, or from its signing scheme's default.
pub fn find_event_id(connection: &Connection, headers: &HeaderMap, payload: &Payload) -> Option<String> {
    let config = EndpointConfig::new(connection);
    let duplicate_key = config.duplicate_key.unwrap_or(match config.signing {
        Some(SigningScheme::Standard) => DuplicateKey::Header("webhook-id"),
        Some(SigningScheme::GitHub) => DuplicateKey::Header("x-github-delivery"),
        Some(SigningScheme::Stripe) => DuplicateKey::Path("id"),
        Some(SigningScheme::Hmac) | None => DuplicateKey::Header("idempotency-key"),
    });
    match duplicate_key {
        DuplicateKey::Header(name) => get_header(headers, name).map(str::to_owned),
        DuplicateKey::Path(path) => format_text(get_path(payload.as_raw(), path)).map(Cow::into_owned),
    }
}

/// Without an `event_id` the event has no key, because two identical bodies are two events.
pub fn build_parsed_webhook(name: &str, kind: EventKind, event_id: Option<String>, payload: Payload) -> ParsedWebhook {
    let key = event_id.filter(|id| !id.is_empty()).map(|id| signature::sha256_hex(id.as_bytes())).unwrap_or_default();
    ParsedWebhook::new(name, [Event { key, kind, payload: Some(payload), ..Event::default() }])
}

/// Signs a sample `body` with the connection's `signing` scheme, if it has one.
pub fn sign_sample(context: &SampleContext<'_>, body: Value) -> Result<SampleWebhook, String> {
    let webhook = SampleWebhook::new(body);
    let config = EndpointConfig::new(context.connection);
    Ok(match config.signing {
        None => webhook,
        Some(SigningScheme::Standard) => context.add_standard_signature(webhook)?,
        Some(SigningScheme::GitHub) => context.add_hub_signature(webhook),
        Some(SigningScheme::Stripe) => {
            let timestamp = context.timestamp_seconds();
            let digest = context.sign(&format!("{timestamp}.{}", webhook.body));
            webhook.with_header("stripe-signature", format!("t={timestamp},v1={digest}"))
        }
        Some(SigningScheme::Hmac) => {
            let digest = context.sign(&webhook.body);
            webhook.with_header(config.signature_header, digest)
        }
    })
}
