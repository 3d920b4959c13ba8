//! GitHub and GitHub Enterprise Server, authenticated as an App or with a token.

mod checks;
mod client;
mod graphql;
mod installation;
mod polling;
mod pull_requests;
mod reviews;
mod sample;
mod tracker;
mod types;
mod webhook;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use beckon_domain::providers::github::GitHubConfig;
use http::HeaderMap;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::providers::shared::code_host;
use crate::signature::request::verify_hub_signature;
use crate::traits::{IssueTracker, ParsedWebhook, TrackerProvider, WebhookSource};

pub(crate) struct GitHub;

impl WebhookSource for GitHub {
    fn verify(
        &self,
        _connection: &Connection,
        secret: &str,
        headers: &HeaderMap,
        body: &[u8],
        _now: Time,
    ) -> Result<(), &'static str> {
        verify_hub_signature(secret, headers, body)
    }

    fn parse(&self, source: ConnectionRef<'_>, headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        webhook::parse(source, headers, body)
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        sample::build_sample(context)
    }
}

impl TrackerProvider for GitHub {
    fn create_tracker<'a>(&self, context: ClientContext<'a>) -> Box<dyn IssueTracker + 'a> {
        Box::new(client::Client { config: GitHubConfig::new(context.source.connection), context })
    }

    fn parse_ticket_reference(&self, connection: &Connection, reference: &str) -> Option<String> {
        code_host::parse_ticket_reference(&self.get_web_url(connection), reference, &['#'])
    }

    /// The connection's `url` is the API's, which is on an `api.` host or under `/api/v3`.
    fn get_web_url(&self, connection: &Connection) -> String {
        connection.url.trim_end_matches("/api/v3").replacen("://api.", "://", 1)
    }
}
