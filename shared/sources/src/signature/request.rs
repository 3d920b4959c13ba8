//! Checks on a webhook request's headers: signed timestamps and `X-Hub-Signature-256`.

use std::time::Duration;

use beckon_domain::Time;
use http::HeaderMap;

use super::hmac;

const TIMESTAMP_TOLERANCE: Duration = Duration::from_secs(300);
/// How many entries of a multi-signature header are checked. Each costs an HMAC of the whole body.
pub const MAX_SIGNATURES: usize = 10;
pub const SIGNATURE_MISMATCH: &str =
    "the signature does not match; the sender's secret and the connection's must be the same";

pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Rejects a replay, given the request's signed Unix timestamp in seconds.
pub fn check_timestamp(timestamp: &str, now: Time) -> Result<(), &'static str> {
    let sent_at = Time::from_millis(i64::from(timestamp.parse::<u32>().unwrap_or(0)) * 1000);
    (now.since(sent_at).max(sent_at.since(now)) <= TIMESTAMP_TOLERANCE)
        .ok_or("the request's timestamp differs from the server's clock by over 5 minutes")
}

/// Verifies GitHub's signing scheme, which generic endpoints can also use.
pub fn verify_hub_signature(secret: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), &'static str> {
    let header = get_header(headers, "x-hub-signature-256")
        .ok_or("X-Hub-Signature-256 is missing; give the webhook a secret")?;
    header
        .strip_prefix("sha256=")
        .is_some_and(|digest| hmac::verify_hex(secret, body, digest))
        .ok_or(SIGNATURE_MISMATCH)
}
