//! Figma. A ticket is a comment thread, a layer, a version or a whole file.

mod client;
mod sample;
mod tracker;
mod webhook;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use http::HeaderMap;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::traits::{IssueTracker, ParsedWebhook, TrackerProvider, WebhookSource};

pub(crate) struct Figma;

impl WebhookSource for Figma {
    fn verify(
        &self,
        _connection: &Connection,
        secret: &str,
        _headers: &HeaderMap,
        body: &[u8],
        _now: Time,
    ) -> Result<(), &'static str> {
        webhook::verify(secret, body)
    }

    fn parse(&self, source: ConnectionRef<'_>, _headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        webhook::parse(source, body)
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        sample::build_sample(context)
    }

    fn redact_body(&self, body: &[u8]) -> Vec<u8> {
        webhook::remove_passcode(body)
    }

    fn is_disabled_by_bad_request(&self) -> bool {
        true
    }
}

impl TrackerProvider for Figma {
    fn create_tracker<'a>(&self, context: ClientContext<'a>) -> Box<dyn IssueTracker + 'a> {
        Box::new(client::Client { context })
    }

    fn parse_ticket_reference(&self, _connection: &Connection, _reference: &str) -> Option<String> {
        None
    }
}
