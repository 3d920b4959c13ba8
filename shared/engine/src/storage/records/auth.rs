//! Records of API tokens and console sessions. Only the SHA-256 hash of a secret is stored.

use beckon_api_types::tokens::Scope;
use beckon_domain::Time;
use serde::{Deserialize, Serialize};

use crate::ports::Key;
use crate::storage::{Partition, Record, Retention, keys};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub scope: Scope,
    pub created_at: Time,
    pub(crate) hash: String,
    /// The hash of the secret that this one replaced, if the rotation had an overlap.
    #[serde(rename = "former", default, skip_serializing_if = "Option::is_none")]
    pub(crate) previous_hash: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlap_until: Option<Time>,
    /// Set only on a replaced secret, to the end of its overlap.
    #[serde(rename = "until", default, skip_serializing_if = "Option::is_none")]
    pub(crate) expires_at: Option<Time>,
}

impl Record for Token {
    fn key(&self) -> Key {
        keys::token_name_key(&self.name)
    }
}

/// A copy of a token under the hash of its secret, so that authentication takes one read.
#[derive(Serialize, Deserialize)]
pub struct TokenByHash(pub Token);

impl Record for TokenByHash {
    fn key(&self) -> Key {
        keys::token_hash_key(&self.0.hash)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        self.0.expires_at
    }
}

/// The deployment's secret that was last adopted as the first admin token. It outlives that token, so that a restart
/// does not undo a revocation.
#[derive(Default, Serialize, Deserialize)]
pub struct AdoptedToken {
    pub hash: String,
}

impl Record for AdoptedToken {
    fn key(&self) -> Key {
        Key::new(Partition::Token, "adopted")
    }
}

/// A console session, or a one-time sign-in code.
#[derive(Serialize, Deserialize)]
pub struct Session {
    pub hash: String,
    pub name: String,
    pub scope: Scope,
    #[serde(rename = "until")]
    pub expires_at: Time,
    #[serde(rename = "basis")]
    pub credential: SessionCredential,
}

/// The credential that a session was created with. The session ends when the credential is revoked or changed.
#[derive(Serialize, Deserialize)]
pub enum SessionCredential {
    /// The hash of a token.
    Token(String),
    /// The `updated_at` of the identity provider's connection.
    Provider(Time),
    /// A one-time code that can only be exchanged for a session of the token with this hash.
    Link(String),
}

impl Record for Session {
    fn key(&self) -> Key {
        keys::session_key(&self.hash)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.expires_at)
    }
}
