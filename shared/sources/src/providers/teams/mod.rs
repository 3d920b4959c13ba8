//! Microsoft Teams, through the Bot Framework's connector.

mod authentication;
mod client;
mod webhook;

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::providers::Connection;
use beckon_domain::providers::teams::TeamsConfig;
use http::HeaderMap;

use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::{ClientContext, ConnectionRef};
use crate::traits::{ChatProvider, ChatService, ParsedWebhook, TokenError, TokenRequest, TokenVerifier, WebhookSource};

pub(crate) struct Teams;

impl WebhookSource for Teams {
    fn verify(
        &self,
        _connection: &Connection,
        _secret: &str,
        _headers: &HeaderMap,
        _body: &[u8],
        _now: Time,
    ) -> Result<(), &'static str> {
        Err("Teams authenticates with a Bot Framework token, not a shared key")
    }

    fn parse(&self, source: ConnectionRef<'_>, _headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        webhook::parse(source.connection, body)
    }

    fn build_sample(&self, _context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        Err("only Microsoft can sign a Teams message".to_owned())
    }

    fn as_token_verifier(&self) -> Option<&dyn TokenVerifier> {
        Some(self)
    }
}

#[async_trait]
impl TokenVerifier for Teams {
    async fn verify_token(&self, request: TokenRequest<'_>) -> Result<(), TokenError> {
        authentication::verify_token(request).await
    }
}

impl ChatProvider for Teams {
    fn create_chat_service<'a>(&self, context: ClientContext<'a>) -> Box<dyn ChatService + 'a> {
        Box::new(client::Client { config: TeamsConfig::new(context.source.connection), context })
    }
}
