//! Fetching and recording the account that a connection's token belongs to.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::config::resources::CredentialCheck;
use beckon_domain::providers::Connection;
use beckon_domain::ticket::Named;
use beckon_sources::CallError;
use futures::FutureExt;

use super::ProviderClients;
use crate::Result;
use crate::caller::Caller;
use crate::config::{ConfigChange, ConfigService};
use crate::format::to_json;
use crate::storage::Record;

/// Short, because saving a connection waits for it.
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_IDENTITY_BYTES: usize = 2048;

pub enum IdentityCheck {
    /// The connection has no token, or its provider has no user API.
    NotApplicable,
    Verified(Named),
    Failed(CallError),
}

impl IdentityCheck {
    pub fn into_result(self) -> Result<()> {
        match self {
            Self::Failed(error) => Err(error.into()),
            Self::NotApplicable | Self::Verified(_) => Ok(()),
        }
    }
}

pub struct IdentityService {
    pub(crate) config: Arc<ConfigService>,
    pub(crate) clients: Arc<ProviderClients>,
}

impl IdentityService {
    pub async fn fetch_identity(&self, name: &str, connection: &Connection) -> Result<IdentityCheck> {
        let request = if let Some(tracker) = self.clients.create_tracker_client(name, connection).await? {
            async move { tracker.get_current_user().await }.left_future()
        } else if let Some(chat) = self.clients.get_chat_client(name, connection).await? {
            async move { chat.get_current_user().await }.right_future()
        } else {
            return Ok(IdentityCheck::NotApplicable);
        };
        let error = match tokio::time::timeout(IDENTITY_TIMEOUT, request).await {
            Ok(Ok(account)) if !account.id.is_empty() && to_json(&account).len() <= MAX_IDENTITY_BYTES => {
                return Ok(IdentityCheck::Verified(account));
            }
            Ok(Ok(_)) => CallError::Rejected("the answer names no account; check the connection's url".to_owned()),
            Ok(Err(error)) => error,
            Err(_) => CallError::UnknownOutcome(format!("no answer within {} seconds", IDENTITY_TIMEOUT.as_secs())),
        };
        Ok(IdentityCheck::Failed(error))
    }

    /// Fetches the identity of connection `name` and stores the result. Returns the provider's error, if any.
    pub async fn refresh_identity(&self, name: &str) -> Result<()> {
        let Some(saved) = self.config.load_config().await?.connections.get(name).cloned() else { return Ok(()) };
        let check = self.fetch_identity(name, &saved.spec).await?;
        self.config
            .change_config(&Caller::system(), |change| {
                if change.config.connections.get(name) == Some(&saved) {
                    record_verification(change, name, &saved.spec, &check);
                }
                Ok(())
            })
            .await?;
        check.into_result()
    }
}

/// Stores the result of checking `connection`. After a failure the last known account is kept if the URL is unchanged,
/// because otherwise that account's comments could fire rules in a loop.
pub fn record_verification(
    change: &mut ConfigChange<'_, '_>,
    name: &str,
    connection: &Connection,
    check: &IdentityCheck,
) {
    let config = change.config;
    let mut record =
        CredentialCheck { connection: name.to_owned(), checked_at: change.txn.now, identity: None, error: None };
    match check {
        IdentityCheck::Verified(account) => record.identity = Some(account.clone()),
        IdentityCheck::Failed(error) => {
            let is_same_site = config.connections.get(name).is_some_and(|saved| saved.spec.url == connection.url);
            record.identity = config.get_identity(name).filter(|_| is_same_site).cloned();
            record.error = Some(error.to_string());
        }
        IdentityCheck::NotApplicable => {
            if config.verifications.contains_key(name) {
                change.delete(record.key());
            }
            return;
        }
    }
    change.put(&record);
}
