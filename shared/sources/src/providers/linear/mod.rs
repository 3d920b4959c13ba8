//! Linear: its webhooks, agent sessions and GraphQL API.

mod agent_sessions;
mod client;
mod polling;
mod sample;
mod tracker;
mod types;
mod webhook;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use beckon_domain::providers::linear::LinearConfig;
use http::HeaderMap;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::providers::shared::issue_key::parse_issue_key;
use crate::traits::{IssueTracker, ParsedWebhook, TrackerProvider, WebhookSource};

pub(crate) struct Linear;

impl WebhookSource for Linear {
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
}

impl TrackerProvider for Linear {
    fn create_tracker<'a>(&self, context: ClientContext<'a>) -> Box<dyn IssueTracker + 'a> {
        Box::new(client::Client { config: LinearConfig::new(context.source.connection), context })
    }

    fn parse_ticket_reference(&self, _connection: &Connection, reference: &str) -> Option<String> {
        types::parse_issue_url(reference).or_else(|| parse_issue_key(reference))
    }
}
