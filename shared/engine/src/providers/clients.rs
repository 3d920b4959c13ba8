//! Creating the API client of a connection, with its decrypted credentials.

use std::sync::Arc;

use beckon_domain::config::Config;
use beckon_domain::config::resources::Saved;
use beckon_domain::providers::{Connection, EncryptedSecret};
use beckon_sources::traits::{ChatService, IssueTracker};
use beckon_sources::{CallError, ClientContext, ConnectionRef, ProviderCache, outbound_webhook};

use crate::ports::{Clock, KeyContext};
use crate::storage::encryption::{Encryptor, TOKEN_PURPOSE};
use crate::{Error, Result};

pub struct ProviderClients {
    encryptor: Arc<Encryptor>,
    clock: Arc<dyn Clock>,
    net: beckon_net::Client,
    cache: ProviderCache,
}

impl ProviderClients {
    pub fn new(encryptor: Arc<Encryptor>, clock: Arc<dyn Clock>) -> Self {
        Self { encryptor, clock, net: beckon_net::Client::default(), cache: ProviderCache::default() }
    }

    pub fn net(&self) -> &beckon_net::Client {
        &self.net
    }

    /// Issued access tokens and signing keys.
    pub fn cache(&self) -> &ProviderCache {
        &self.cache
    }

    /// `None` if the connection is not a tracker or has no token.
    pub async fn create_tracker_client<'a>(
        &'a self,
        name: &'a str,
        connection: &'a Connection,
    ) -> Result<Option<Box<dyn IssueTracker + 'a>>> {
        let Some(token) = connection.token.as_ref().filter(|_| connection.kind.is_tracker()) else { return Ok(None) };
        Ok(beckon_sources::create_tracker(self.build_context(name, connection, token).await?))
    }

    pub async fn require_tracker<'a>(&'a self, saved: &'a Saved<Connection>) -> Result<Box<dyn IssueTracker + 'a>> {
        let tracker = self.create_tracker_client(&saved.name, &saved.spec).await?;
        tracker.ok_or_else(|| Error::Conflict(format!("connection `{}` has no token for a tracker API", saved.name)))
    }

    /// `None` if the connection is not a chat or has no token.
    pub async fn get_chat_client<'a>(
        &'a self,
        name: &'a str,
        connection: &'a Connection,
    ) -> Result<Option<Box<dyn ChatService + 'a>>> {
        let Some(token) = connection.token.as_ref().filter(|_| connection.kind.is_chat()) else { return Ok(None) };
        Ok(beckon_sources::create_chat_service(self.build_context(name, connection, token).await?))
    }

    /// Signs `body` and posts it to the outbound webhook connection `name`.
    pub async fn call_webhook(&self, config: &Config, name: &str, message_id: &str, body: String) -> Result<()> {
        let connection = config
            .connections
            .get(name)
            .map(|saved| &saved.spec)
            .filter(|connection| connection.webhook_secret.is_some())
            .ok_or_else(|| CallError::Rejected(format!("connection {name} no longer exists")))?;
        let context = KeyContext { owner: name, purpose: TOKEN_PURPOSE };
        let previous_secret = &connection.previous_secrets.webhook_secret;
        let secrets =
            self.encryptor.decrypt_with_previous(context, &connection.webhook_secret, previous_secret).await?;
        let secrets: Vec<_> = secrets.into_iter().map(|decrypted| decrypted.secret).collect();
        Ok(outbound_webhook::send(&self.net, &connection.url, &secrets, message_id, body, self.clock.now()).await?)
    }

    async fn build_context<'a>(
        &'a self,
        name: &'a str,
        connection: &'a Connection,
        token: &EncryptedSecret,
    ) -> Result<ClientContext<'a>> {
        let token = self.encryptor.decrypt(KeyContext { owner: name, purpose: TOKEN_PURPOSE }, token).await?;
        Ok(ClientContext::new(ConnectionRef { name, connection }, &self.net, token, &self.cache, self.clock.now()))
    }
}
