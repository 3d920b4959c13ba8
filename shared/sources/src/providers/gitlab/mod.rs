//! GitLab, on gitlab.com or self-managed.

mod branch_pipelines;
mod client;
mod diff;
mod merge_requests;
mod pipelines;
mod polling;
mod reviews;
mod sample;
mod tracker;
mod types;
mod webhook;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use http::HeaderMap;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::providers::shared::code_host;
use crate::traits::{IssueTracker, ParsedWebhook, TrackerProvider, WebhookSource};

pub(crate) struct GitLab;

impl WebhookSource for GitLab {
    fn verify(
        &self,
        _connection: &Connection,
        secret: &str,
        headers: &HeaderMap,
        body: &[u8],
        now: Time,
    ) -> Result<(), &'static str> {
        webhook::verify(secret, headers, body, now)
    }

    fn parse(&self, source: ConnectionRef<'_>, _headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        webhook::parse(source, body)
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        sample::build_sample(context)
    }

    fn uses_standard_webhooks(&self, _connection: &Connection, secret: &str) -> bool {
        webhook::is_signing_token(secret)
    }
}

impl TrackerProvider for GitLab {
    fn create_tracker<'a>(&self, context: ClientContext<'a>) -> Box<dyn IssueTracker + 'a> {
        Box::new(client::Client { context })
    }

    fn parse_ticket_reference(&self, connection: &Connection, reference: &str) -> Option<String> {
        code_host::parse_ticket_reference(&connection.url, reference, &['#', '!'])
    }
}
