//! Notion. Its webhooks carry only ids, so each page is read from the API and compared with its last snapshot.

mod client;
mod pages;
mod polling;
mod rich_text;
mod sample;
mod tracker;
mod webhook;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use http::HeaderMap;
pub use pages::{parse_comment_event, parse_observation};

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::traits::{IssueTracker, ParsedWebhook, TrackerProvider, WebhookSource};

pub(crate) struct Notion;

impl WebhookSource for Notion {
    fn verify(
        &self,
        _connection: &Connection,
        secret: &str,
        headers: &HeaderMap,
        body: &[u8],
        _now: Time,
    ) -> Result<(), &'static str> {
        webhook::verify(secret, headers, body)
    }

    fn parse(&self, source: ConnectionRef<'_>, _headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        webhook::parse(source, body)
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        sample::build_sample(context)
    }

    fn parse_handshake(&self, body: &[u8]) -> Option<String> {
        webhook::parse_verification_token(body)
    }
}

impl TrackerProvider for Notion {
    fn create_tracker<'a>(&self, context: ClientContext<'a>) -> Box<dyn IssueTracker + 'a> {
        Box::new(client::Client { context })
    }

    fn parse_ticket_reference(&self, _connection: &Connection, reference: &str) -> Option<String> {
        pages::parse_page_id(reference)
    }
}
