//! Signs and verifies webhooks according to the Standard Webhooks specification.

use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_domain::Time;
use http::HeaderMap;

use super::hmac;
use super::request::{MAX_SIGNATURES, SIGNATURE_MISMATCH, check_timestamp, get_header};

pub(crate) const SECRET_PREFIX: &str = "whsec_";

/// Decodes the key in a `whsec_BASE64` secret. Any other secret is used as the key directly.
pub fn decode_key(secret: &str) -> Result<Vec<u8>, &'static str> {
    match secret.strip_prefix(SECRET_PREFIX) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| "what follows whsec_ must be Base64"),
        None => Ok(secret.into()),
    }
}

/// Returns one entry of the `webhook-signature` header.
pub fn sign(key: &[u8], id: &str, timestamp_seconds: i64, body: &str) -> String {
    let digest = hmac::sign(key, format!("{id}.{timestamp_seconds}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(digest))
}

pub(crate) fn verify(secret: &str, headers: &HeaderMap, body: &[u8], now: Time) -> Result<(), &'static str> {
    let [Some(id), Some(timestamp), Some(signatures)] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| get_header(headers, name))
    else {
        return Err("webhook-id, webhook-timestamp or webhook-signature is missing");
    };
    let key = decode_key(secret)?;
    let signed_payload = [id.as_bytes(), b".", timestamp.as_bytes(), b".", body].concat();
    let digests = signatures.split(' ').filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1,")?).ok());
    digests
        .take(MAX_SIGNATURES)
        .any(|digest| hmac::verify(&key, &signed_payload, &digest))
        .ok_or(SIGNATURE_MISMATCH)?;
    check_timestamp(timestamp, now)
}

#[cfg(test)]
mod tests {
    #[test]
    fn signature_matches_the_specification_example() {
        let key = super::decode_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let signature = super::sign(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
        assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
