//! [`WebhookSource`]: how a provider's webhooks are authenticated, parsed and sampled.

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::providers::Connection;
use http::HeaderMap;

use crate::common::cache::ProviderCache;
use crate::common::sample::{SampleContext, SampleWebhook};
use crate::context::ConnectionRef;
use crate::error::CallError;

/// The content of a verified webhook.
#[derive(Debug, Default, PartialEq)]
pub struct ParsedWebhook {
    /// The provider's name for the event type.
    pub name: String,
    /// Empty for an event type that no trigger supports. One body can contain several events.
    pub events: Vec<Event>,
    /// A value that the response must echo to prove ownership of the URL.
    pub challenge: Option<String>,
}

impl ParsedWebhook {
    pub fn new(name: impl Into<String>, events: impl IntoIterator<Item = Event>) -> Self {
        Self { name: name.into(), events: events.into_iter().collect(), challenge: None }
    }
}

pub trait WebhookSource: Sync {
    /// Checks the request against the shared `secret`, using the raw `body`. The error tells the sender what to fix.
    fn verify(
        &self,
        connection: &Connection,
        secret: &str,
        headers: &HeaderMap,
        body: &[u8],
        now: Time,
    ) -> Result<(), &'static str>;

    /// Converts a verified request to events.
    fn parse(&self, source: ConnectionRef<'_>, headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String>;

    /// Builds a signed webhook for `beckon send`.
    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String>;

    /// `Some` if the provider authenticates with a signed token. The verifier then replaces [`Self::verify`].
    fn as_token_verifier(&self) -> Option<&dyn TokenVerifier> {
        None
    }

    /// Extracts the verification token from the unsigned request that the provider sends for a new subscription.
    /// Anyone can send such a request, so the token is only shown to an admin.
    fn parse_handshake(&self, _body: &[u8]) -> Option<String> {
        None
    }

    /// Removes secrets from an unparseable `body` before it is stored.
    fn redact_body(&self, body: &[u8]) -> Vec<u8> {
        body.to_vec()
    }

    /// Whether the provider permanently disables a webhook that receives a 400 response.
    fn is_disabled_by_bad_request(&self) -> bool {
        false
    }

    /// Whether `secret` is used as a Standard Webhooks key on `connection`.
    fn uses_standard_webhooks(&self, _connection: &Connection, _secret: &str) -> bool {
        false
    }
}

/// Authenticates a webhook by a token that the provider signs with its private key.
#[async_trait]
pub trait TokenVerifier: Sync {
    async fn verify_token(&self, request: TokenRequest<'_>) -> Result<(), TokenError>;
}

/// A webhook request, and what is needed to fetch the provider's public keys.
#[derive(Clone, Copy)]
pub struct TokenRequest<'a> {
    pub net: &'a beckon_net::Client,
    pub cache: &'a ProviderCache,
    pub connection: &'a Connection,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
    pub now: Time,
}

#[derive(Debug)]
pub enum TokenError {
    /// The request is not authentic, for the reason given.
    Rejected(&'static str),
    /// The provider's public keys could not be fetched, so the request was not checked.
    KeysUnavailable(CallError),
}
