//! Envelope encryption of secrets: AES-256-GCM under a data key per secret, which the key service wraps.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::anyhow;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use beckon_domain::Time;
use beckon_domain::providers::{Connection, EncryptedSecret, Provider, ProviderCategory, RotatedSecret};

use crate::ports::{Clock, KeyContext, KeyService};
use crate::util::lock;
use crate::{Error, Result};

/// The only purpose for which the ingress role may unwrap data keys.
pub const WEBHOOK_PURPOSE: &str = "webhook";
pub const TOKEN_PURPOSE: &str = "token";

/// An outbound webhook's signing secret is a credential, like a token, so ingress must not be able to decrypt it.
pub fn get_webhook_secret_purpose(provider: Provider) -> &'static str {
    if matches!(provider.spec().category, ProviderCategory::OutboundWebhook) { TOKEN_PURPOSE } else { WEBHOOK_PURPOSE }
}

/// Each secret of `connection`, with its purpose.
pub fn list_secrets_mut(connection: &mut Connection) -> Vec<(&'static str, &mut EncryptedSecret)> {
    let Connection { body, token, webhook_secret, url_key, previous_secrets } = connection;
    let signing_purpose = get_webhook_secret_purpose(body.kind);
    let secrets = [
        (TOKEN_PURPOSE, token.as_mut()),
        (signing_purpose, webhook_secret.as_mut()),
        (signing_purpose, previous_secrets.webhook_secret.as_mut().map(|rotated| &mut rotated.secret)),
        (WEBHOOK_PURPOSE, url_key.as_mut()),
        (WEBHOOK_PURPOSE, previous_secrets.url_key.as_mut().map(|rotated| &mut rotated.secret)),
    ];
    secrets.into_iter().filter_map(|(purpose, secret)| Some((purpose, secret?))).collect()
}

pub struct DecryptedSecret {
    pub secret: String,
    /// The end of a rotated secret's overlap period. `None` for the current secret.
    pub expires_at: Option<Time>,
}

pub struct Encryptor {
    key_service: Arc<dyn KeyService>,
    clock: Arc<dyn Clock>,
    /// Plaintext data keys by their wrapped form. Each secret has a new key, so no entry becomes stale.
    data_keys: Mutex<HashMap<String, [u8; 32]>>,
}

impl Encryptor {
    pub fn new(key_service: Arc<dyn KeyService>, clock: Arc<dyn Clock>) -> Self {
        Self { key_service, clock, data_keys: Mutex::default() }
    }

    pub async fn encrypt(&self, context: KeyContext<'_>, secret: &str) -> Result<EncryptedSecret> {
        let data_key = self.key_service.generate_data_key(context).await?;
        let mut data = secret.as_bytes().to_vec();
        build_cipher(&data_key.plaintext)
            .seal_in_place_append_tag(build_nonce(), build_aad(context), &mut data)
            .map_err(|_| anyhow!("a secret of {} could not be encrypted", context.owner))?;
        Ok(EncryptedSecret { key: BASE64_STANDARD.encode(data_key.wrapped), data: BASE64_STANDARD.encode(data) })
    }

    pub async fn decrypt(&self, context: KeyContext<'_>, encrypted: &EncryptedSecret) -> Result<String> {
        let decryption_error = || {
            let owner = context.owner;
            Error::Corrupt(anyhow!("a secret of {owner} cannot be decrypted with this key; save its secrets again"))
        };
        let cached_key = lock(&self.data_keys).get(&encrypted.key).copied();
        let data_key = match cached_key {
            Some(data_key) => data_key,
            None => {
                let wrapped_key = BASE64_STANDARD.decode(&encrypted.key).map_err(|_| decryption_error())?;
                let data_key = self.key_service.unwrap_data_key(context, &wrapped_key).await?;
                lock(&self.data_keys).insert(encrypted.key.clone(), data_key);
                data_key
            }
        };
        let mut data = BASE64_STANDARD.decode(&encrypted.data).map_err(|_| decryption_error())?;
        let secret = build_cipher(&data_key)
            .open_in_place(build_nonce(), build_aad(context), &mut data)
            .map_err(|_| decryption_error())?;
        String::from_utf8(secret.to_vec()).map_err(|_| decryption_error())
    }

    /// Decrypts `current`, and then `previous` if its overlap period has not ended.
    pub async fn decrypt_with_previous(
        &self,
        context: KeyContext<'_>,
        current: &Option<EncryptedSecret>,
        previous: &Option<RotatedSecret>,
    ) -> Result<Vec<DecryptedSecret>> {
        let mut secrets = Vec::new();
        if let Some(current) = current {
            secrets.push(DecryptedSecret { secret: self.decrypt(context, current).await?, expires_at: None });
        }
        if let Some(previous) = previous.as_ref().filter(|previous| self.clock.now() < previous.until) {
            let secret = self.decrypt(context, &previous.secret).await?;
            secrets.push(DecryptedSecret { secret, expires_at: Some(previous.until) });
        }
        Ok(secrets)
    }
}

fn build_cipher(data_key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, data_key).expect("an AES-256 key has 32 bytes"))
}

/// Each data key encrypts exactly one secret, so a constant nonce is never reused with a key.
fn build_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn build_aad(context: KeyContext<'_>) -> Aad<String> {
    Aad::from(format!("{}/{}", context.owner, context.purpose))
}
