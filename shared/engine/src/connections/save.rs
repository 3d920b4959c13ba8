//! Saving a connection: encrypting its secrets, verifying its token, and resetting the state that depends on them.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::ValidationError;
use beckon_domain::config::resources::{Rule, Saved, validate_name};
use beckon_domain::providers::{Connection, ConnectionBody, EncryptedSecret, SecretChange};
use beckon_domain::util::time::MINUTE;

use super::ConnectionHealthService;
use super::endpoint_urls::generate_url_key;
use crate::caller::Caller;
use crate::config::{ConfigChange, ConfigService};
use crate::ingress::WebhookAuthenticator;
use crate::llm::ModelService;
use crate::outbox::EffectKind;
use crate::ports::KeyContext;
use crate::providers::identity::{IdentityCheck, record_verification};
use crate::providers::{IdentityService, ProviderClients};
use crate::resources::Precondition;
use crate::storage::encryption::{Encryptor, TOKEN_PURPOSE, get_webhook_secret_purpose};
use crate::storage::{Db, Txn, keys};
use crate::{Error, Result};

pub struct ConnectionService {
    pub(crate) db: Db,
    pub(crate) config: Arc<ConfigService>,
    pub(crate) encryptor: Arc<Encryptor>,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) identities: Arc<IdentityService>,
    pub(crate) models: Arc<ModelService>,
    pub(crate) health: Arc<ConnectionHealthService>,
    pub(crate) authenticator: Arc<WebhookAuthenticator>,
}

impl ConnectionService {
    /// If the provider cannot be reached, the connection is saved as unverified.
    pub async fn save_connection(
        &self,
        caller: &Caller,
        name: &str,
        body: ConnectionBody,
        precondition: Precondition,
    ) -> Result<Arc<Saved<Connection>>> {
        validate_name("name", name)?;
        let config = self.db.load_config().await?;
        let previous = config.connections.get(name);
        precondition.check("connection", name, previous.map(|saved| saved.version))?;
        let previous = previous.map(|saved| &saved.spec);
        let submitted = body.merge_over(previous)?;
        validate_submitted(&submitted)?;
        let connection = self.encrypt_secrets(name, &submitted, previous).await?;
        let identity = self.identities.fetch_identity(name, &connection).await?;

        let saved = self
            .config
            .change_config(caller, |change| {
                // The unchanged secrets were copied from `previous`.
                if change.config.connections.get(name).map(|saved| &saved.spec) != previous {
                    return Err(Error::Conflict(format!("connection `{name}` changed during this save; try again")));
                }
                let saved = change.save(name, &connection, precondition, None)?;
                ensure_assignment_rule(change, name, &connection);
                reset_dependent_state(change.txn, name, previous, &connection);
                record_verification(change, name, &connection, &identity);
                if matches!(&identity, IdentityCheck::Failed(error) if error.is_retryable()) {
                    change.txn.add_effect(EffectKind::Identify { connection: name.to_owned() }, MINUTE);
                }
                Ok(saved)
            })
            .await?;
        self.authenticator.invalidate(name);
        Ok(saved)
    }

    /// Returns the connection to store. A new endpoint also gets its URL key.
    async fn encrypt_secrets(
        &self,
        name: &str,
        submitted: &Connection<SecretChange>,
        previous: Option<&Connection>,
    ) -> Result<Connection> {
        let token_context = KeyContext { owner: name, purpose: TOKEN_PURPOSE };
        let previous_token = previous.and_then(|previous| previous.token.as_ref());
        let token = self.encrypt_secret_change(token_context, submitted.token.as_ref(), previous_token).await?;

        let secret_context = KeyContext { owner: name, purpose: get_webhook_secret_purpose(submitted.kind) };
        let previous_secret = previous.and_then(|previous| previous.webhook_secret.as_ref());
        let webhook_secret =
            self.encrypt_secret_change(secret_context, submitted.webhook_secret.as_ref(), previous_secret).await?;

        let mut connection = submitted.with_secrets(token, webhook_secret);
        if previous.is_none() && connection.kind.is_endpoint() {
            connection.url_key = Some(generate_url_key(&self.encryptor, name).await?);
        }
        Ok(connection.retain_rotated_secrets(previous, self.db.now()))
    }

    /// A secret that equals the stored one keeps its ciphertext, so that repeating a save changes nothing.
    async fn encrypt_secret_change(
        &self,
        context: KeyContext<'_>,
        change: Option<&SecretChange>,
        stored: Option<&EncryptedSecret>,
    ) -> Result<Option<EncryptedSecret>> {
        let plaintext = match change {
            None => return Ok(None),
            Some(SecretChange::Keep(encrypted)) => return Ok(Some(encrypted.clone())),
            Some(SecretChange::Set(plaintext)) => plaintext,
        };
        if let Some(stored) = stored
            && self.encryptor.decrypt(context, stored).await.is_ok_and(|decrypted| decrypted == *plaintext)
        {
            return Ok(Some(stored.clone()));
        }
        self.encryptor.encrypt(context, plaintext).await.map(Some)
    }
}

/// The checks that the domain cannot make: the outbound address policy, and the provider's format for its secret.
fn validate_submitted(submitted: &Connection<SecretChange>) -> Result<(), ValidationError> {
    for (field, url) in submitted.list_urls() {
        if let Some(url) = url {
            beckon_net::check_url(url).map_err(|error| ValidationError::new(field, error.to_string()))?;
        }
    }
    if let Some(SecretChange::Set(secret)) = &submitted.webhook_secret {
        beckon_sources::validate_webhook_secret(&submitted.body, secret)
            .map_err(|problem| ValidationError::new("webhook_secret", problem))?;
    }
    Ok(())
}

/// Creates the assignment rule of a dedicated account. An existing rule is not changed, so a disabled one stays
/// disabled.
fn ensure_assignment_rule(change: &mut ConfigChange<'_, '_>, name: &str, connection: &Connection) {
    let rule_name = Rule::format_assignment_rule_name(name);
    if connection.offers_assignment_rule()
        && !change.config.rules.contains_key(&rule_name)
        && let Some(source) = connection.kind.source()
    {
        change.save_builtin(&rule_name, Rule::new_assignment_rule(name, source));
    }
}

fn reset_dependent_state(txn: &mut Txn<'_>, name: &str, previous: Option<&Connection>, connection: &Connection) {
    if connection.get_polling().is_some() || previous.is_some_and(|previous| previous.get_polling().is_some()) {
        txn.add_effect(EffectKind::SyncPollState { connection: name.to_owned() }, Duration::ZERO);
    }
    if connection.kind.spec().has_verification_handshake && connection.webhook_secret.is_some() {
        // The last rejection may contain the verification token, which is now the connection's secret.
        txn.delete(keys::rejection_key(name));
    }
    if previous.is_none_or(|previous| previous.url != connection.url || previous.token != connection.token) {
        // The recorded failures and rate limits belong to another URL or account.
        txn.delete(keys::circuit_breaker_key(name));
    }
}
