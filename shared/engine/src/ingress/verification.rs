//! Authenticating a webhook by its signature, bearer token or secret URL, and the cache of decrypted secrets.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::config::resources::{ResourceKind, Saved, is_valid_name};
use beckon_domain::providers::{Connection, Source};
use beckon_sources::traits::TokenError;
use beckon_sources::{get_webhook_source, signature};
use http::HeaderMap;

use super::RejectionLog;
use crate::ports::KeyContext;
use crate::providers::ProviderClients;
use crate::storage::encryption::{DecryptedSecret, Encryptor, WEBHOOK_PURPOSE};
use crate::storage::{Db, keys};
use crate::util::lock;
use crate::{Error, Result};

/// How long another process may keep accepting a secret that has been replaced.
const VERIFIER_TTL: Duration = Duration::from_secs(5);

pub struct WebhookRequest<'a> {
    pub source: Source,
    pub connection_name: &'a str,
    /// The secret segment of an endpoint's URL.
    pub url_key: Option<&'a str>,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
    /// The body as it was sent, if it was compressed. Senders differ in which of the two forms they sign.
    pub encoded_body: Option<&'a [u8]>,
}

/// A connection with its decrypted secrets. Each list has the current value, then any previous one in its overlap.
pub struct Verifier {
    pub connection: Connection,
    secrets: Vec<DecryptedSecret>,
    url_keys: Vec<DecryptedSecret>,
    loaded_at: Time,
}

impl Verifier {
    pub fn has_secret(&self) -> bool {
        !self.secrets.is_empty()
    }

    fn verify_url_key(&self, url_key: Option<&str>, now: Time) -> Result<(), &'static str> {
        let mut valid_keys = self.url_keys.iter().filter(|key| is_valid_at(key, now));
        url_key
            .is_some_and(|url_key| valid_keys.any(|key| signature::constant_time_eq(&key.secret, url_key)))
            .ok_or("this is not the endpoint's URL; it may have been rotated or revoked")
    }

    /// If no secret matches, the error is the one for the current secret.
    fn verify_signature(&self, request: &WebhookRequest<'_>, now: Time) -> Result<(), &'static str> {
        let Some((current, previous)) = self.secrets.split_first() else {
            return Err("the connection has no webhook_secret");
        };
        let verify_with = |secret: &DecryptedSecret| {
            let verify = |body| beckon_sources::verify(&self.connection, &secret.secret, request.headers, body, now);
            verify(request.body).or_else(|reason| request.encoded_body.and_then(|body| verify(body).ok()).ok_or(reason))
        };
        verify_with(current).or_else(|reason| {
            previous.iter().any(|secret| is_valid_at(secret, now) && verify_with(secret).is_ok()).ok_or(reason)
        })
    }
}

fn is_valid_at(secret: &DecryptedSecret, now: Time) -> bool {
    secret.expires_at.is_none_or(|expires_at| now < expires_at)
}

pub struct WebhookAuthenticator {
    db: Db,
    encryptor: Arc<Encryptor>,
    clients: Arc<ProviderClients>,
    rejections: Arc<RejectionLog>,
    /// By connection name.
    verifiers: Mutex<HashMap<String, Arc<Verifier>>>,
}

impl WebhookAuthenticator {
    pub fn new(
        db: Db,
        encryptor: Arc<Encryptor>,
        clients: Arc<ProviderClients>,
        rejections: Arc<RejectionLog>,
    ) -> Self {
        Self { db, encryptor, clients, rejections, verifiers: Mutex::default() }
    }

    /// Removes a connection that has been changed or deleted from this process's cache.
    pub fn invalidate(&self, connection_name: &str) {
        lock(&self.verifiers).remove(connection_name);
    }

    /// A request that the cached secret rejects is checked against the stored one. Providers do not retry a 401, so a
    /// stale cache would lose events.
    pub(super) async fn authenticate_webhook(&self, request: &WebhookRequest<'_>) -> Result<Arc<Verifier>> {
        if let Some(verifier) = self.get_cached_verifier(request)
            && self.find_rejection_reason(&verifier, request).await?.is_none()
        {
            return Ok(verifier);
        }
        let verifier = Box::pin(self.load_verifier(request.source, request.connection_name)).await?;
        if let Some(reason) = self.find_rejection_reason(&verifier, request).await? {
            self.rejections.record_rejection(request.connection_name, reason).await;
            return Err(Error::Unauthorized(reason));
        }
        Ok(verifier)
    }

    fn get_cached_verifier(&self, request: &WebhookRequest<'_>) -> Option<Arc<Verifier>> {
        // An endpoint is read for each request, so that a leaked URL stops working as soon as it is rotated.
        if request.source.is_endpoint() {
            return None;
        }
        let verifier = lock(&self.verifiers).get(request.connection_name).cloned()?;
        let is_fresh = self.db.now().abs_diff(verifier.loaded_at) < VERIFIER_TTL;
        (is_fresh && verifier.connection.kind.source() == Some(request.source)).then_some(verifier)
    }

    /// `None` if the request is authentic. Fails if the provider's signing keys cannot be fetched.
    async fn find_rejection_reason(
        &self,
        verifier: &Verifier,
        request: &WebhookRequest<'_>,
    ) -> Result<Option<&'static str>> {
        let now = self.db.now();
        if request.source.is_endpoint() {
            let url_result = verifier.verify_url_key(request.url_key, now);
            // An endpoint's signature is optional.
            if url_result.is_err() || !verifier.has_secret() {
                return Ok(url_result.err());
            }
        }
        let Some(token_verifier) = get_webhook_source(request.source).and_then(|webhook| webhook.as_token_verifier())
        else {
            return Ok(verifier.verify_signature(request, now).err());
        };
        let token_request = beckon_sources::traits::TokenRequest {
            net: self.clients.net(),
            cache: self.clients.cache(),
            connection: &verifier.connection,
            headers: request.headers,
            body: request.body,
            now,
        };
        match token_verifier.verify_token(token_request).await {
            Ok(()) => Ok(None),
            Err(TokenError::Rejected(reason)) => Ok(Some(reason)),
            Err(TokenError::KeysUnavailable(error)) => Err(error.into()),
        }
    }

    /// Reads only the connection's item, not the full configuration.
    pub(super) async fn load_verifier(&self, source: Source, name: &str) -> Result<Arc<Verifier>> {
        let key = keys::resource_key(ResourceKind::Connections, name);
        let saved: Option<Saved<Connection>> = if is_valid_name(name) { self.db.get(key).await? } else { None };
        let connection = saved
            .map(|saved| saved.spec)
            .filter(|connection| connection.kind.source() == Some(source))
            .ok_or_else(|| Error::not_found(&format!("{source} connection"), name))?;
        let context = KeyContext { owner: name, purpose: WEBHOOK_PURPOSE };
        let previous = &connection.previous_secrets;
        let secrets =
            self.encryptor.decrypt_with_previous(context, &connection.webhook_secret, &previous.webhook_secret).await?;
        let url_keys = self.encryptor.decrypt_with_previous(context, &connection.url_key, &previous.url_key).await?;
        let verifier = Arc::new(Verifier { connection, secrets, url_keys, loaded_at: self.db.now() });
        lock(&self.verifiers).insert(name.to_owned(), verifier.clone());
        Ok(verifier)
    }
}
