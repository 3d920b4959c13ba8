//! Slack's Events API and Web API.

mod client;
mod sample;
mod webhook;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use http::HeaderMap;
pub use webhook::sign;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::traits::{ChatProvider, ChatService, ParsedWebhook, WebhookSource};

pub(crate) struct Slack;

impl WebhookSource for Slack {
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

    fn parse(&self, _source: ConnectionRef<'_>, _headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        webhook::parse(body)
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        sample::build_sample(context)
    }
}

impl ChatProvider for Slack {
    fn create_chat_service<'a>(&self, context: ClientContext<'a>) -> Box<dyn ChatService + 'a> {
        Box::new(client::Client { context })
    }
}
