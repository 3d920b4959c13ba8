//! Builds synthetic, signed webhooks for `beckon send`. Their tickets do not exist at the provider.

use beckon_domain::Time;
use beckon_domain::providers::{Connection, ConnectionBody};
use beckon_domain::trigger::SampleEvent;

use crate::common::sample::SampleContext;
pub use crate::common::sample::SampleWebhook;
use crate::registry::find_webhook_source;

/// Builds the webhook that `connection` would receive for `sample`, signed with `secret`.
pub fn build_webhook(
    connection: &ConnectionBody,
    sample: &SampleEvent,
    secret: &str,
    now: Time,
) -> Result<SampleWebhook, String> {
    let provider = connection.kind;
    let source = find_webhook_source(provider).ok_or_else(|| format!("a {provider} connection receives no events"))?;
    let sample = SampleEvent { project: sample.infer_project(), ..sample.clone() };
    let connection = Connection::without_secrets(connection.clone());
    source.build_sample(&SampleContext::new(&connection, &sample, secret, now))
}

#[cfg(test)]
mod tests {
    use beckon_domain::providers::{EventKind, Provider};
    use http::{HeaderMap, HeaderName};
    use serde_json::json;

    use super::*;
    use crate::common::oversized::omit_unparsed_fields;
    use crate::common::test_support::build_connection;
    use crate::context::ConnectionRef;
    use crate::registry;
    use crate::traits::ParsedWebhook;

    const SECRET: &str = "secret";

    struct Sample {
        label: String,
        connection: Connection,
        headers: HeaderMap,
        body: String,
    }

    impl Sample {
        fn parse(&self, body: &[u8]) -> Result<ParsedWebhook, String> {
            registry::parse(ConnectionRef { name: "test", connection: &self.connection }, &self.headers, body)
        }
    }

    /// One sample for each kind of event that each tracker and chat can send.
    fn build_samples() -> Vec<Sample> {
        let mut samples = Vec::new();
        for &provider in Provider::ALL.iter().filter(|provider| provider.is_tracker() || provider.is_chat()) {
            let connection = build_connection(provider);
            let previous_count = samples.len();
            for kind in EventKind::ALL {
                let event = serde_json::from_value(json!({"kind": kind, "key": "ENG-1", "comment": "@beckon go"}));
                let Ok(webhook) = build_webhook(&connection, &event.unwrap(), SECRET, Time::default()) else {
                    continue;
                };
                let headers = webhook
                    .headers
                    .iter()
                    .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
                    .collect();
                let label = format!("{provider} {kind}");
                samples.push(Sample { label, connection: connection.clone(), headers, body: webhook.body });
            }
            let is_signed_by_provider = find_webhook_source(provider).unwrap().as_token_verifier().is_some();
            assert!(is_signed_by_provider || samples.len() > previous_count, "{provider} has no samples");
        }
        samples
    }

    #[test]
    fn each_sample_verifies_with_its_secret_only() {
        for Sample { label, connection, headers, body } in build_samples() {
            let verify = |secret| registry::verify(&connection, secret, &headers, body.as_bytes(), Time::default());
            assert_eq!(verify(SECRET), Ok(()), "{label}");
            assert!(verify("another secret").is_err(), "{label}");
        }
    }

    #[test]
    fn omitting_unparsed_fields_changes_no_sample_event() {
        for sample in build_samples() {
            let body = sample.body.as_bytes();
            assert_eq!(sample.parse(&omit_unparsed_fields(body).unwrap()), sample.parse(body), "{}", sample.label);
        }
    }

    #[test]
    fn no_single_long_string_makes_an_event_too_large_to_store() {
        let padding = "x".repeat(150_000);
        let mut failures = Vec::new();
        for sample in build_samples() {
            for (index, _) in sample.body.match_indices(r#"":""#) {
                let (prefix, suffix) = sample.body.split_at(index + 3);
                let parsed = sample.parse([prefix, &padding, suffix].concat().as_bytes());
                for mut event in parsed.unwrap_or_default().events {
                    // Ingress rejects an event whose identifiers are this long.
                    let is_rejected = event.count_identifier_bytes() > padding.len();
                    event.truncate_text();
                    if !is_rejected && json!(event).to_string().len() > padding.len() {
                        failures.push(format!("{}: {}", sample.label, &prefix[prefix.len().saturating_sub(30)..]));
                    }
                }
            }
        }
        assert_eq!(failures, [""; 0]);
    }
}
