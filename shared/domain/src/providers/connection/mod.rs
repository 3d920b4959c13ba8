//! Connections: the flat form that is sent and stored, its secrets, and its validation.

mod body;
mod field;
mod secret;
mod update;
mod validation;

use std::ops::Deref;

pub use body::{AccountType, ConnectionBody};
pub use field::ConnectionField;
pub use secret::{EncryptedSecret, PreviousSecrets, RotatedSecret, SecretChange};
use serde::{Deserialize, Serialize};
pub use update::normalize_base_url;

use super::{ConnectionConfig, Polling, Source};

/// A stored connection to a provider. `S` is the form of its secrets: [`SecretChange`] during a save, and
/// [`EncryptedSecret`] afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection<S = EncryptedSecret> {
    /// Every field except the secrets. Admins can read it.
    pub body: ConnectionBody,
    /// The credential that Beckon calls the provider with. [`Connection::config`] names what it is.
    pub token: Option<S>,
    pub webhook_secret: Option<S>,
    /// The secret part of an endpoint's URL. Beckon generates it; it is `None` once revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_key: Option<EncryptedSecret>,
    #[serde(rename = "former", default, skip_serializing_if = "PreviousSecrets::is_empty")]
    pub previous_secrets: PreviousSecrets,
}

impl<S> Deref for Connection<S> {
    type Target = ConnectionBody;

    fn deref(&self) -> &ConnectionBody {
        &self.body
    }
}

impl Connection {
    /// A connection with the fields of `body` and no secrets. `body` is not validated.
    pub fn without_secrets(body: ConnectionBody) -> Self {
        Self { body, token: None, webhook_secret: None, url_key: None, previous_secrets: PreviousSecrets::default() }
    }

    /// The provider-specific fields, with their defaults applied. It borrows from `self` and does not allocate.
    pub fn config(&self) -> ConnectionConfig<'_> {
        (self.kind.spec().read_config)(self)
    }

    /// Whether the credentials belong to an account that only Beckon uses.
    pub fn is_dedicated(&self) -> bool {
        match self.account {
            Some(account) => account == AccountType::Dedicated,
            None => (self.kind.spec().is_bot_account)(self),
        }
    }

    /// `None` for a connection that is never polled, or that has no credentials.
    pub fn get_polling(&self) -> Option<Polling> {
        self.token.as_ref().and_then(|_| (self.kind.spec().get_polling)(self))
    }

    /// Whether saving the connection creates a rule for the tickets that are assigned to its account.
    pub fn offers_assignment_rule(&self) -> bool {
        self.kind.source().is_some_and(Source::has_statuses) && self.is_dedicated() && self.token.is_some()
    }
}

impl Connection<SecretChange> {
    /// The connection to store, given the encrypted forms of `self.token` and `self.webhook_secret`.
    pub fn with_secrets(&self, token: Option<EncryptedSecret>, webhook_secret: Option<EncryptedSecret>) -> Connection {
        Connection {
            body: self.body.clone(),
            token,
            webhook_secret,
            url_key: self.url_key.clone(),
            previous_secrets: self.previous_secrets.clone(),
        }
    }

    /// The connection with an empty value for each secret that is set, for validation and planning.
    pub fn with_placeholder_secrets(&self) -> Connection {
        let to_placeholder = |secret: &Option<SecretChange>| secret.as_ref().map(|_| EncryptedSecret::default());
        self.with_secrets(to_placeholder(&self.token), to_placeholder(&self.webhook_secret))
    }
}
