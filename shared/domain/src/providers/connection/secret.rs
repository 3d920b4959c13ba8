//! A connection's secrets: their encrypted form, updates to them, and the overlap period of a rotated secret.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Connection;
use crate::util::time::Time;
use crate::util::validation::{ValidationError, require, require_max_bytes};

const MAX_SECRET_BYTES: usize = 8192;

#[derive(Clone, Default, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncryptedSecret {
    /// The data key, wrapped by the key service.
    pub key: String,
    pub data: String,
}

pub enum SecretChange {
    Keep(EncryptedSecret),
    Set(String),
}

/// A replaced secret that remains valid until `until`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RotatedSecret {
    pub secret: EncryptedSecret,
    pub until: Time,
}

/// The secrets that were last rotated while the connection had an `overlap`.
#[derive(Clone, Default, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviousSecrets {
    pub webhook_secret: Option<RotatedSecret>,
    pub url_key: Option<RotatedSecret>,
}

impl PreviousSecrets {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Connection {
    /// Carries over the secrets of `stored` that this save rotates, or that are still within their overlap. A shorter
    /// or removed `overlap` applies to them immediately.
    pub fn retain_rotated_secrets(mut self, stored: Option<&Self>, now: Time) -> Self {
        let Some(stored) = stored else { return self };
        let overlap = self.overlap.as_ref().filter(|_| stored.url == self.url);
        let overlap_end = overlap.map(|overlap| now + overlap.as_duration());
        let retain = |new: &Option<EncryptedSecret>, old: &Option<EncryptedSecret>, rotated: &Option<RotatedSecret>| {
            let until = overlap_end.filter(|_| new.is_some())?;
            if new == old {
                rotated.clone().map(|rotated| RotatedSecret { until: rotated.until.min(until), ..rotated })
            } else {
                Some(RotatedSecret { secret: old.clone()?, until })
            }
        };
        let previous = &stored.previous_secrets;
        self.previous_secrets = PreviousSecrets {
            webhook_secret: retain(&self.webhook_secret, &stored.webhook_secret, &previous.webhook_secret),
            url_key: retain(&self.url_key, &stored.url_key, &previous.url_key),
        };
        self
    }
}

/// The current value of a secret that a save may keep.
pub(super) struct StoredSecret<'a> {
    pub secret: Option<&'a EncryptedSecret>,
    /// The save changes where the secret would be sent, so omitting it is an error.
    pub must_be_resent: bool,
}

/// An omitted `submitted` keeps the stored secret, null removes it, and a string replaces it.
pub(super) fn parse_secret_change(
    field: &str,
    submitted: Option<Value>,
    stored: StoredSecret<'_>,
) -> Result<Option<SecretChange>, ValidationError> {
    match submitted {
        None => {
            let problem = "send this again, because the connection's address or application changed";
            require(!stored.must_be_resent || stored.secret.is_none(), field, problem)?;
            Ok(stored.secret.cloned().map(SecretChange::Keep))
        }
        Some(Value::Null) => Ok(None),
        Some(Value::String(secret)) => {
            // Secrets read from a file or a password manager often end in a newline.
            let secret = secret.trim_end_matches(['\r', '\n']);
            require(!secret.trim().is_empty(), field, "is empty; give the secret, or null to remove it")?;
            let problem = "the server does not resolve `${env:…}`; send the secret itself, or use `beckon apply`";
            require(!secret.starts_with("${env:"), field, problem)?;
            require_max_bytes(MAX_SECRET_BYTES, field, Some(secret))?;
            Ok(Some(SecretChange::Set(secret.to_owned())))
        }
        Some(_) => Err(ValidationError::new(field, "must be text; put it in quotes")),
    }
}
