//! Sends outbound webhooks, signed according to the Standard Webhooks specification.

use beckon_domain::Time;
use beckon_net::{Client, Method};

use crate::error::{CallError, CallResult};
use crate::signature::standard_webhooks;

/// Posts `body` with one signature for each of `secrets`.
///
/// Every attempt has the same `id`, by which the receiver deduplicates, so every failure except 410 is retryable.
pub async fn send(net: &Client, url: &str, secrets: &[String], id: &str, body: String, now: Time) -> CallResult<()> {
    let timestamp_seconds = now.millis() / 1000;
    let mut signatures = Vec::new();
    for secret in secrets {
        let key = standard_webhooks::decode_key(secret).map_err(|reason| CallError::Rejected(reason.to_owned()))?;
        signatures.push(standard_webhooks::sign(&key, id, timestamp_seconds, &body));
    }
    let request = net
        .build_request(Method::POST, url)?
        .header("content-type", "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp_seconds)
        .header("webhook-signature", signatures.join(" "))
        .body(body);
    let response = match net.send(request).await {
        Err(beckon_net::Error::NoResponse(message)) => return Err(CallError::Retryable { message, retry_after: None }),
        result => result?,
    };
    let status = response.status.as_u16();
    let message = format!("the webhook returned {status}");
    match status {
        200..300 => Ok(()),
        410 => Err(CallError::Rejected(message)),
        _ => Err(CallError::Retryable { message, retry_after: response.get_retry_after() }),
    }
}
