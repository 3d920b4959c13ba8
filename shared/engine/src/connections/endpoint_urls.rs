//! Revealing, rotating and revoking an endpoint's secret URL, and revealing a provider's verification token.

use std::sync::Arc;

use beckon_api_types::connections::EndpointUrl;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{ResourceKind, Saved};
use beckon_domain::providers::{Connection, EncryptedSecret};

use crate::caller::Caller;
use crate::config::{ConfigService, require_resource};
use crate::ports::KeyContext;
use crate::storage::encryption::{Encryptor, WEBHOOK_PURPOSE};
use crate::storage::records::Rejection;
use crate::storage::{Db, keys};
use crate::util::random_bytes;
use crate::{Error, Result};

pub struct EndpointService {
    pub(crate) db: Db,
    pub(crate) config: Arc<ConfigService>,
    pub(crate) encryptor: Arc<Encryptor>,
}

impl EndpointService {
    /// Each call is recorded in the audit log.
    pub async fn reveal_url(&self, caller: &Caller, name: &str) -> Result<EndpointUrl> {
        let config = self.db.load_config().await?;
        let saved = require_resource::<Connection>(&config, name)?;
        let url = if saved.spec.kind.spec().has_verification_handshake {
            let verification_token = Some(self.get_verification_token(saved).await?);
            EndpointUrl { path: Some(format_webhook_path(saved)), url: None, verification_token }
        } else {
            self.get_endpoint_url(name).await?
        };
        self.db
            .transact(async |txn| {
                txn.append_audit_entry(caller.build_audit_entry("reveal", "connections", name));
                Ok(())
            })
            .await?;
        Ok(url)
    }

    /// The previous URL stays valid for the connection's `overlap`.
    pub async fn rotate_url(&self, caller: &Caller, name: &str) -> Result<EndpointUrl> {
        require_endpoint(&*self.db.load_config().await?, name)?;
        let url_key = generate_url_key(&self.encryptor, name).await?;
        self.set_url_key(caller, name, Some(url_key)).await
    }

    /// The endpoint has no URL until it is rotated.
    pub async fn revoke_url(&self, caller: &Caller, name: &str) -> Result<EndpointUrl> {
        require_endpoint(&*self.db.load_config().await?, name)?;
        self.set_url_key(caller, name, None).await
    }

    async fn set_url_key(&self, caller: &Caller, name: &str, url_key: Option<EncryptedSecret>) -> Result<EndpointUrl> {
        let audit_action = if url_key.is_some() { "rotate" } else { "revoke" };
        self.config
            .change_config(caller, |change| {
                let saved = require_resource::<Connection>(change.config, name)?;
                let spec = Connection { url_key: url_key.clone(), ..saved.spec.clone() }
                    .retain_rotated_secrets(Some(&saved.spec), change.txn.now);
                change.put(&Saved { spec, ..Saved::clone(saved) });
                change.append_audit_entry(audit_action, ResourceKind::Connections, name, "");
                Ok(())
            })
            .await?;
        self.get_endpoint_url(name).await
    }

    async fn get_endpoint_url(&self, name: &str) -> Result<EndpointUrl> {
        let config = self.db.load_config().await?;
        let saved = require_endpoint(&config, name)?;
        let Some(url_key) = &saved.spec.url_key else {
            return Ok(EndpointUrl { path: None, url: None, verification_token: None });
        };
        let url_key = self.encryptor.decrypt(KeyContext { owner: name, purpose: WEBHOOK_PURPOSE }, url_key).await?;
        let path = format!("{}/{url_key}", format_webhook_path(saved));
        let url = config.settings.public_url.as_ref().map(|base_url| format!("{base_url}{path}"));
        Ok(EndpointUrl { path: Some(path), url, verification_token: None })
    }

    async fn get_verification_token(&self, saved: &Saved<Connection>) -> Result<String> {
        let rejection = self.db.get::<Rejection>(keys::rejection_key(&saved.name)).await?;
        let rejection = rejection.filter(|rejection| self.db.is_retained(rejection));
        let Some(token) = rejection.and_then(|rejection| rejection.verification_token) else {
            let provider = saved.spec.kind.spec().display_name;
            return Err(Error::Conflict(format!(
                "{provider} has posted no verification token in the last hour; have it send one again"
            )));
        };
        self.encryptor.decrypt(KeyContext { owner: &saved.name, purpose: WEBHOOK_PURPOSE }, &token).await
    }
}

/// The path that the provider posts webhooks to. An endpoint's URL key follows it.
pub fn format_webhook_path(connection: &Saved<Connection>) -> String {
    format!("/hooks/{}/{}", connection.spec.kind, connection.name)
}

pub async fn generate_url_key(encryptor: &Encryptor, connection_name: &str) -> Result<EncryptedSecret> {
    let context = KeyContext { owner: connection_name, purpose: WEBHOOK_PURPOSE };
    encryptor.encrypt(context, &hex::encode(random_bytes::<24>())).await
}

fn require_endpoint<'a>(config: &'a Config, name: &str) -> Result<&'a Saved<Connection>> {
    let saved = require_resource::<Connection>(config, name)?;
    if !saved.spec.kind.is_endpoint() {
        return Err(Error::Conflict(format!("`{name}` is a {} connection, which has no secret URL", saved.spec.kind)));
    }
    Ok(saved)
}
