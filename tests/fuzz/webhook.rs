//! Fuzzes each source's webhook authentication and parser.

use std::sync::LazyLock;

use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::providers::{Connection, EventKind, Provider};
use beckon_domain::trigger::SampleEvent;
use beckon_sources::{ConnectionRef, samples};
use http::{HeaderMap, HeaderName};
use serde_json::json;

use crate::teams_token;

/// Signs the seeds. Inputs are verified with another secret, so none may pass.
const SEED_SECRET: &str = "the seeds' secret";

/// One for each provider that receives webhooks.
pub static CONNECTIONS: LazyLock<Vec<Connection>> = LazyLock::new(|| {
    let build_connection = |provider| {
        let body = json!({"kind": provider, "url": "https://acme.example", "tenant_id": "acme", "signing": "stripe"});
        serde_json::from_value(json!({"body": body})).expect("the fixture is a valid connection")
    };
    Provider::ALL.iter().filter(|provider| provider.source().is_some()).map(build_connection).collect()
});

struct Request<'a> {
    headers: HeaderMap,
    body: &'a [u8],
}

/// `input` consists of header lines, an empty line and a body.
fn parse_request(input: &[u8]) -> Request<'_> {
    let (head, body) = input.split_at(input.windows(2).position(|pair| pair == b"\n\n").unwrap_or(0));
    let parse_header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    let headers = String::from_utf8_lossy(head).lines().take(20).filter_map(parse_header).collect();
    Request { headers, body: body.trim_ascii_start() }
}

pub fn fuzz_webhook(connection: &Connection, input: &[u8]) {
    let Request { headers, body } = parse_request(input);
    match connection.kind {
        Provider::Teams => teams_token::fuzz_unsigned_request(&headers, body),
        // It is authenticated by the key in its URL, and has no signature.
        Provider::EventBridge => {}
        _ => {
            let result = beckon_sources::verify(connection, "an unknown secret", &headers, body, Time::default());
            assert!(result.is_err(), "a request was accepted without the secret");
        }
    }
    beckon_sources::redact_body(connection.kind.source().expect("the provider has a source"), body);
    let parsed = beckon_sources::parse(ConnectionRef { name: "fuzz", connection }, &headers, body);
    for event in parsed.unwrap_or_default().events {
        assert_storable(event);
    }
}

fn assert_storable(mut event: Event) {
    event.truncate_text();
    let stored = serde_json::to_string(&event).expect("an event can be stored");
    let decoded: Event = serde_json::from_str(&stored).expect("a stored event can be decoded");
    assert_eq!(decoded.get_subject(), event.get_subject());
    let fits_in_key = event.get_subject().len() < 2000 && event.key.len() < 1000;
    assert!(fits_in_key, "the subject or key exceeds the store's key limit");
}

/// Valid requests for `connection`. Those that have a comment use `comment`.
pub fn build_seeds(connection: &Connection, comment: &str) -> Vec<String> {
    let mut seeds = build_sample_requests(connection, comment);
    match connection.kind {
        Provider::Teams => seeds.push(teams_token::build_unsigned_seed()),
        Provider::Jira => seeds.push(build_adf_comment()),
        _ => {}
    }
    seeds
}

fn build_sample_requests(connection: &Connection, comment: &str) -> Vec<String> {
    let build_request = |kind| {
        let sample: SampleEvent = serde_json::from_value(json!({"kind": kind, "key": "ENG-1", "comment": comment}))
            .expect("the fixture is a valid sample");
        let webhook = samples::build_webhook(connection, &sample, SEED_SECRET, Time::default()).ok()?;
        let headers: String = webhook.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        Some(format!("{headers}\n{}", webhook.body))
    };
    EventKind::ALL.iter().filter_map(build_request).collect()
}

/// A Jira comment in the Atlassian Document Format, which the samples do not use.
fn build_adf_comment() -> String {
    let mention = json!({"type": "mention", "attrs": {"id": "1"}});
    let code = json!({"type": "text", "text": "fix", "marks": [{"type": "code"}]});
    let document = json!({"type": "doc", "content": [{"type": "paragraph", "content": [mention, code]}]});
    let issue = json!({"id": "1", "key": "ENG-1", "fields": {"description": document}});
    json!({"webhookEvent": "comment_created", "issue": issue, "comment": {"id": "2", "body": document}}).to_string()
}

/// Otherwise the assertion in [`fuzz_webhook`] would also hold for a verifier that rejects everything.
#[test]
fn sample_seeds_verify_with_their_own_secret() {
    for connection in CONNECTIONS.iter().filter(|connection| connection.kind != Provider::EventBridge) {
        for seed in build_sample_requests(connection, "fix") {
            let Request { headers, body } = parse_request(seed.as_bytes());
            let result = beckon_sources::verify(connection, SEED_SECRET, &headers, body, Time::default());
            assert_eq!(result, Ok(()), "{}", connection.kind);
        }
    }
}
