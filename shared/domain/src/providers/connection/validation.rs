//! Validates a connection's fields against its provider's specification.

use strum::VariantArray;

use super::{Connection, ConnectionField};
use crate::util::validation::{ValidationError, require, require_max_bytes};

const MAX_BODY_BYTES: usize = 8192;

impl Connection {
    /// The checks that need no other resource.
    pub(crate) fn validate_fields(&self) -> Result<(), ValidationError> {
        let spec = self.kind.spec();
        require_max_bytes(MAX_BODY_BYTES, "", serde_json::to_string(&self.body).ok().as_deref())?;
        for &field in spec.required_fields {
            require(self.is_set(field), field.as_str(), format!("is required for {}", self.kind))?;
        }
        if let Some(overlap) = &self.overlap {
            overlap.validate_timeout("overlap")?;
        }
        for field in ConnectionField::VARIANTS.iter().filter(|field| self.is_set(**field)) {
            let is_supported = *field == ConnectionField::Url
                || spec.required_fields.contains(field)
                || spec.optional_fields.contains(field);
            require(is_supported, field.as_str(), format!("does not apply to {}", self.kind))?;
        }
        if self.kind.is_tracker() {
            self.validate_tracker_credentials()?;
        }
        (spec.validate)(self)
    }

    fn validate_tracker_credentials(&self) -> Result<(), ValidationError> {
        if self.token.is_some() {
            return require(
                self.account.is_some() || self.is_dedicated(),
                "account",
                "is required with a token: `dedicated` if the account was made for Beckon, else `personal`",
            );
        }
        require(self.webhook_secret.is_some(), "webhook_secret", "is required, so that deliveries can be verified")?;
        require(self.poll != Some(true), "poll", format!("requires `{}`", self.get_credential_field()))
    }
}
