//! Console sessions: signing in with a token, a one-time link or OpenID Connect, and authenticating a session.
//!
//! Every request reads its session from the store, so signing out takes effect immediately.

use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::tokens::Scope;
use beckon_domain::config::resources::Saved;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::providers::Connection;
use beckon_domain::providers::oidc::OidcConfig;
use beckon_sources::oidc::AuthorizationFlow;
use beckon_sources::signature::sha256_hex;

use super::oidc::map_claims_to_caller;
use super::secrets::{derive_secret, find_token_by_hash, generate_secret};
use crate::caller::Caller;
use crate::ports::{Key, KeyContext};
use crate::providers::ProviderClients;
use crate::storage::encryption::{Encryptor, TOKEN_PURPOSE};
use crate::storage::records::{Session, SessionCredential, Token};
use crate::storage::{Db, keys};
use crate::{Error, Result};

pub const SESSION_TTL: Duration = Duration::from_hours(12);
pub const SESSION_SECRET_PREFIX: &str = "bks_";
const SIGN_IN_CODE_TTL: Duration = Duration::from_mins(15);
const SESSION_EXPIRED: Error = Error::Unauthorized("the session has ended; sign in again");

pub struct SessionService {
    pub(crate) db: Db,
    pub(crate) encryptor: Arc<Encryptor>,
    pub(crate) clients: Arc<ProviderClients>,
}

impl SessionService {
    pub async fn authenticate_session(&self, secret: &str) -> Result<Caller> {
        let session = self.db.get::<Session>(get_session_key(secret)).await?;
        let session = session.filter(|session| self.db.is_retained(session)).ok_or(SESSION_EXPIRED)?;
        let is_credential_valid = match &session.credential {
            SessionCredential::Token(hash) => find_token_by_hash(&self.db, hash).await?.is_some(),
            SessionCredential::Provider(updated_at) => {
                let config = self.db.load_config().await?;
                config.find_identity_provider().is_some_and(|saved| saved.updated_at == *updated_at)
            }
            SessionCredential::Link(_) => false,
        };
        is_credential_valid.then_some(Caller { name: session.name, scope: session.scope }).ok_or(SESSION_EXPIRED)
    }

    /// Returns the secret of a new session.
    pub async fn sign_in_with_token(&self, token_secret: &str) -> Result<String> {
        let Token { name, scope, hash, .. } = self.require_console_token(token_secret).await?;
        self.create_session(Caller { name, scope }, SessionCredential::Token(hash)).await
    }

    /// Returns a code that signs in as the token once, within 15 minutes.
    pub async fn create_sign_in_code(&self, token_secret: &str) -> Result<String> {
        let Token { name, scope, hash, .. } = self.require_console_token(token_secret).await?;
        self.create_session(Caller { name, scope }, SessionCredential::Link(hash)).await
    }

    /// Exchanges a code from [`Self::create_sign_in_code`] for the secret of a new session.
    pub async fn sign_in_with_link(&self, code: &str) -> Result<String> {
        let (caller, token_hash) = self
            .db
            .transact(async |txn| {
                let link = txn.get::<Session>(get_session_key(code)).await?.filter(|link| self.db.is_retained(link));
                let Some(Session { name, scope, credential: SessionCredential::Link(token_hash), .. }) = link else {
                    return Err(Error::Unauthorized("the link has been used, or has expired"));
                };
                txn.delete(get_session_key(code));
                Ok((Caller { name, scope }, token_hash))
            })
            .await?;
        self.create_session(caller, SessionCredential::Token(token_hash)).await
    }

    /// The identity provider's URL that starts a sign-in. `origin` is the console's address if the settings have no
    /// `public_url`. `flow_secret` stays in the browser's cookie until the callback.
    pub async fn get_authorization_url(&self, origin: &str, flow_secret: &str) -> Result<String> {
        let provider = self.require_identity_provider().await?;
        Ok(self.build_oidc_flow(&provider.spec, origin, flow_secret).await?.build_authorization_url().await?)
    }

    /// Exchanges the identity provider's authorization `code` for the secret of a new session.
    pub async fn sign_in_with_oidc(&self, origin: &str, flow_secret: &str, code: &str) -> Result<String> {
        let provider = self.require_identity_provider().await?;
        let oidc_config = OidcConfig::new(&provider.spec);
        let client_secret =
            oidc_config.client_secret.ok_or(Error::Unauthorized("the `oidc` connection has no client secret"))?;
        let context = KeyContext { owner: &provider.name, purpose: TOKEN_PURPOSE };
        let client_secret = self.encryptor.decrypt(context, client_secret).await?;
        let flow = self.build_oidc_flow(&provider.spec, origin, flow_secret).await?;
        let claims = flow.exchange_code(&client_secret, code, self.db.now()).await?;
        let caller = map_claims_to_caller(&oidc_config, &claims)?;
        self.create_session(caller, SessionCredential::Provider(provider.updated_at)).await
    }

    pub async fn sign_out(&self, secret: &str) -> Result<()> {
        self.db
            .transact(async |txn| {
                txn.delete(get_session_key(secret));
                Ok(())
            })
            .await
    }

    /// Returns the new session's secret.
    async fn create_session(&self, caller: Caller, credential: SessionCredential) -> Result<String> {
        let secret = generate_secret(SESSION_SECRET_PREFIX);
        let is_link = matches!(credential, SessionCredential::Link(_));
        let session = Session {
            hash: sha256_hex(secret.as_bytes()),
            name: caller.name,
            scope: caller.scope,
            expires_at: self.db.now() + if is_link { SIGN_IN_CODE_TTL } else { SESSION_TTL },
            credential,
        };
        self.db
            .transact(async |txn| {
                if !is_link {
                    let entry = AuditEntry::new(&session.name, "sign-in", "console");
                    txn.append_audit_entry(entry.with_detail(session.scope.as_str()));
                }
                txn.append(&session);
                Ok(())
            })
            .await?;
        Ok(secret)
    }

    async fn require_console_token(&self, secret: &str) -> Result<Token> {
        find_token_by_hash(&self.db, &sha256_hex(secret.as_bytes()))
            .await?
            .filter(|token| matches!(token.scope, Scope::Admin | Scope::Viewer))
            .ok_or(Error::Unauthorized("that is not an admin's or a viewer's token"))
    }

    async fn require_identity_provider(&self) -> Result<Saved<Connection>> {
        let config = self.db.load_config().await?;
        config.find_identity_provider().cloned().ok_or(Error::Unauthorized("there is no `oidc` connection"))
    }

    /// The state, nonce and PKCE verifier are derived from `flow_secret`, so nothing is stored during a sign-in.
    async fn build_oidc_flow<'a>(
        &'a self,
        connection: &'a Connection,
        origin: &str,
        flow_secret: &str,
    ) -> Result<AuthorizationFlow<'a>> {
        let config = self.db.load_config().await?;
        Ok(AuthorizationFlow {
            net: self.clients.net(),
            connection,
            redirect_uri: format!("{}/sign-in/callback", config.settings.public_url.as_deref().unwrap_or(origin)),
            state: derive_secret(flow_secret, "state"),
            nonce: derive_secret(flow_secret, "nonce"),
            code_verifier: derive_secret(flow_secret, "verifier"),
        })
    }
}

fn get_session_key(secret: &str) -> Key {
    keys::session_key(&sha256_hex(secret.as_bytes()))
}
