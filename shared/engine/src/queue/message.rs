//! The bodies of queue messages, and their versioned envelope.

use anyhow::anyhow;
use beckon_domain::delivery::Delivery;
use beckon_domain::id::{JobId, PullRequestId, RunId};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::format::{FORMAT, to_json};
use crate::ports::OutgoingMessage;
use crate::{Error, Result};

/// A message on the work or decide queue. It only names an item; the stored item determines whether there is work.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkMessage {
    Effect(String),
    /// A job whose lease, question or review may have expired.
    Job(JobId),
    /// A run whose wait for a person may have timed out.
    Run(RunId),
    /// A pull request whose periodic sync may be due.
    PullRequest(PullRequestId),
    /// The name of a rule whose next scheduled time may be due.
    Timer(String),
    /// The name of a connection whose next poll or credential check may be due.
    #[serde(rename = "watch")]
    Poll(String),
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    message: T,
}

pub fn encode<T: Serialize>(message: &T) -> String {
    let json = to_json(&Envelope { format: FORMAT, message });
    // U+FFFE and U+FFFF are valid in JSON, but SQS rejects them.
    if json.is_ascii() { json } else { json.replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff") }
}

/// A newer format is a retryable error, because during an upgrade the next consumer may be able to read it.
pub fn decode<T: DeserializeOwned>(body: &str) -> Result<T> {
    let reject_newer = |format| Err(anyhow!("the message has format {format}, from a newer Beckon; upgrade").into());
    match serde_json::from_str::<Envelope<T>>(body) {
        Ok(Envelope { format: ..=FORMAT, message }) => Ok(message),
        Ok(Envelope { format, .. }) => reject_newer(format),
        Err(error) => match serde_json::from_str::<Envelope<Option<IgnoredAny>>>(body) {
            Ok(Envelope { format, .. }) if format > FORMAT => reject_newer(format),
            _ => Err(Error::Malformed(format!("the message cannot be read: {error}"))),
        },
    }
}

pub fn from_delivery(delivery: &Delivery) -> OutgoingMessage {
    OutgoingMessage { body: encode(delivery), group: Some(delivery.connection.clone()), ..OutgoingMessage::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encode_escapes_the_characters_that_sqs_rejects() {
        let body = encode(&"a\u{fffe}\u{ffff}");
        assert!(body.is_ascii());
        assert_eq!(decode::<String>(&body).unwrap(), "a\u{fffe}\u{ffff}");
    }

    #[test]
    fn newer_format_is_retryable_and_malformed_body_is_not() {
        for message in [r#"{"timer":"nightly"}"#, r#"{"unknown":1}"#] {
            let body = format!(r#"{{"format":{},"message":{message}}}"#, FORMAT + 1);
            assert!(decode::<WorkMessage>(&body).unwrap_err().is_retryable());
        }
        assert!(matches!(decode::<WorkMessage>("{"), Err(Error::Malformed(_))));
    }
}
