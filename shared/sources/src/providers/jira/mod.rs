//! Jira Cloud and Data Center.

mod adf;
mod client;
mod markup;
mod polling;
mod sample;
mod setup;
mod site;
#[cfg(test)]
mod tests;
mod tracker;
mod types;
mod webhook;
mod wiki;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use http::HeaderMap;
use site::Site;
pub use webhook::{SIGNATURE_HEADER, sign};

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::providers::shared::issue_key::parse_issue_key;
use crate::traits::{IssueTracker, ParsedWebhook, TrackerProvider, WebhookSource};

pub(crate) struct Jira;

impl WebhookSource for Jira {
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
        webhook::parse(&Site::from_connection(source.connection), body)
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        sample::build_sample(context)
    }
}

impl TrackerProvider for Jira {
    fn create_tracker<'a>(&self, context: ClientContext<'a>) -> Box<dyn IssueTracker + 'a> {
        Box::new(client::Client::new(context))
    }

    fn parse_ticket_reference(&self, connection: &Connection, reference: &str) -> Option<String> {
        Site::from_connection(connection).parse_issue_url(reference).or_else(|| parse_issue_key(reference))
    }
}
