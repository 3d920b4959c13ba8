//! API tokens: creating, rotating, revoking and authenticating them.
//!
//! Every request reads its token from the store, so a revocation takes effect immediately.

use std::sync::Arc;

use beckon_api_types::tokens::Scope;
use beckon_domain::config::resources::{Agent, validate_name};
use beckon_domain::util::config_values::DurationSpec;
use beckon_domain::util::validation::{require, require_identifier_length};
use beckon_sources::signature::sha256_hex;

use super::SessionService;
use super::secrets::{find_token_by_hash, generate_secret};
use super::sessions::SESSION_SECRET_PREFIX;
use crate::caller::Caller;
use crate::config::require_resource;
use crate::ports::Item;
use crate::storage::records::{AdoptedToken, Token, TokenByHash};
use crate::storage::{Db, Partition, Record, Txn, decode, keys};
use crate::{Error, Result};

pub const FIRST_ADMIN_NAME: &str = "first-admin";
const TOKEN_SECRET_PREFIX: &str = "bkn_";
/// No other token's name can contain a colon.
const AGENT_NAME_PREFIX: &str = "agent:";
const MIN_FIRST_SECRET_LENGTH: usize = 16;

pub struct IssuedToken {
    pub token: Token,
    /// It is not stored, so it cannot be read again.
    pub secret: String,
}

pub struct TokenService {
    pub(crate) db: Db,
    pub(crate) sessions: Arc<SessionService>,
}

impl TokenService {
    /// `secret` is a token's or a console session's.
    pub async fn authenticate(&self, secret: &str) -> Result<Caller> {
        match find_token_by_hash(&self.db, &sha256_hex(secret.as_bytes())).await? {
            Some(token) => {
                Ok(Caller { name: token.name.trim_start_matches(AGENT_NAME_PREFIX).to_owned(), scope: token.scope })
            }
            None if secret.starts_with(SESSION_SECRET_PREFIX) => self.sessions.authenticate_session(secret).await,
            None => Err(Error::Unauthorized("the token is not known; it may have been revoked")),
        }
    }

    /// Makes the deployment's `secret` an admin token. A new secret replaces the previous one.
    pub async fn adopt_first_token(&self, secret: &str) -> Result<()> {
        require(
            secret.len() >= MIN_FIRST_SECRET_LENGTH && secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "",
            format!("the first admin token needs {MIN_FIRST_SECRET_LENGTH} or more ASCII characters and no spaces"),
        )?;
        let adopted = AdoptedToken { hash: sha256_hex(secret.as_bytes()) };
        self.db
            .transact(async |txn| {
                if txn.get::<AdoptedToken>(adopted.key()).await?.unwrap_or_default().hash != adopted.hash {
                    replace_token(txn, FIRST_ADMIN_NAME, Scope::Admin, secret, None).await?;
                    txn.put(&adopted);
                }
                Ok(())
            })
            .await
    }

    pub async fn create_token(&self, caller: &Caller, name: &str, scope: Scope) -> Result<IssuedToken> {
        validate_name("name", name)?;
        require(scope != Scope::Agent, "scope", "an agent's token comes from POST /v1/agents/{name}/token")?;
        let secret = generate_token_secret();
        let token = self
            .db
            .transact(async |txn| {
                if txn.get::<Token>(keys::token_name_key(name)).await?.is_some() {
                    return Err(Error::Conflict(format!("there is already a token named `{name}`; revoke it first")));
                }
                txn.append_audit_entry(caller.build_audit_entry("create", "tokens", name).with_detail(scope.as_str()));
                replace_token(txn, name, scope, &secret, None).await
            })
            .await?;
        Ok(IssuedToken { token, secret })
    }

    /// Gives a token a new secret. The previous secret stays valid for `overlap`.
    pub async fn rotate_token(
        &self,
        caller: &Caller,
        name: &str,
        overlap: Option<&DurationSpec>,
    ) -> Result<IssuedToken> {
        require_identifier_length("name", Some(name))?;
        let secret = generate_token_secret();
        let token = self
            .db
            .transact(async |txn| {
                let previous = txn.get::<Token>(keys::token_name_key(name)).await?;
                let scope = previous.ok_or_else(|| Error::not_found("token", name))?.scope;
                txn.append_audit_entry(caller.build_audit_entry("rotate", "tokens", name));
                replace_token(txn, name, scope, &secret, overlap).await
            })
            .await?;
        Ok(IssuedToken { token, secret })
    }

    /// Revokes the agent's previous token.
    pub async fn create_agent_token(&self, caller: &Caller, agent: &str) -> Result<IssuedToken> {
        require_resource::<Agent>(&*self.db.load_config().await?, agent)?;
        let name = format_agent_token_name(agent);
        let secret = generate_token_secret();
        let token = self
            .db
            .transact(async |txn| {
                txn.append_audit_entry(caller.build_audit_entry("create", "tokens", &name));
                replace_token(txn, &name, Scope::Agent, &secret, None).await
            })
            .await?;
        Ok(IssuedToken { token, secret })
    }

    pub async fn list_tokens(&self) -> Result<Vec<Token>> {
        self.db.list_all_items(Partition::Token, keys::TOKEN_NAME_PREFIX).await?.iter().map(decode).collect()
    }

    /// Fails if no other admin token would remain.
    pub async fn revoke_token(&self, caller: &Caller, name: &str) -> Result<()> {
        while !self.db.transact(async |txn| self.stage_revocation(txn, caller, name).await).await? {}
        Ok(())
    }

    /// Returns false, with nothing staged, if a token that it listed was deleted before `txn` could read it.
    async fn stage_revocation(&self, txn: &mut Txn<'_>, caller: &Caller, name: &str) -> Result<bool> {
        let tokens = self.list_tokens().await?;
        let token = tokens.iter().find(|token| token.name == name).ok_or_else(|| Error::not_found("token", name))?;
        let Some(other_admin) = tokens.iter().find(|other| other.scope == Scope::Admin && other.name != name) else {
            return Err(Error::Conflict(format!("`{name}` is the last admin token; create another first")));
        };
        let token = txn.get::<Token>(token.key()).await?;
        let other_admin = txn.get::<Token>(other_admin.key()).await?;
        let (Some(token), Some(other_admin)) = (token, other_admin) else { return Ok(false) };
        delete_token(txn, &token);
        // Otherwise two admins could revoke each other concurrently.
        txn.require_unchanged(other_admin.key());
        txn.append_audit_entry(caller.build_audit_entry("revoke", "tokens", name));
        Ok(true)
    }
}

pub fn generate_token_secret() -> String {
    generate_secret(TOKEN_SECRET_PREFIX)
}

pub fn format_agent_token_name(agent: &str) -> String {
    format!("{AGENT_NAME_PREFIX}{agent}")
}

/// Whether an item of [`Partition::Token`] is valid only in the deployment that wrote it: the first admin token, the
/// record of its adoption, or a console session.
pub fn is_deployment_specific(item: &Item) -> bool {
    let is_token =
        [keys::TOKEN_NAME_PREFIX, keys::TOKEN_HASH_PREFIX].iter().any(|prefix| item.key.sort.starts_with(prefix));
    !is_token || decode::<Token>(item).is_ok_and(|token| token.name == FIRST_ADMIN_NAME)
}

pub fn delete_token(txn: &mut Txn<'_>, token: &Token) {
    txn.delete(token.key());
    txn.delete(keys::token_hash_key(&token.hash));
    if let Some(previous_hash) = &token.previous_hash {
        txn.delete(keys::token_hash_key(previous_hash));
    }
}

/// Stores `secret` as the token `name`. If that replaces a token, the previous secret stays valid for `overlap`.
async fn replace_token(
    txn: &mut Txn<'_>,
    name: &str,
    scope: Scope,
    secret: &str,
    overlap: Option<&DurationSpec>,
) -> Result<Token> {
    let mut token = Token {
        name: name.to_owned(),
        scope,
        created_at: txn.now,
        hash: sha256_hex(secret.as_bytes()),
        previous_hash: None,
        overlap_until: None,
        expires_at: None,
    };
    if let Some(previous) = txn.get::<Token>(token.key()).await? {
        delete_token(txn, &previous);
        if let Some(overlap) = overlap {
            overlap.validate_timeout("overlap")?;
            token.previous_hash = Some(previous.hash.clone());
            token.overlap_until = Some(txn.now + overlap.as_duration());
            txn.put(&TokenByHash(Token { previous_hash: None, expires_at: token.overlap_until, ..previous }));
        }
    }
    txn.put(&token);
    txn.put(&TokenByHash(token.clone()));
    Ok(token)
}
