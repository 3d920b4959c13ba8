//! Setting up a saved connection: testing it, registering its webhook, and looking up names at its provider.

use beckon_api_types::connections::ConnectionStatus;
use beckon_api_types::requests::ModelEvaluation;
use beckon_domain::ValidationError;
use beckon_domain::config::resources::Saved;
use beckon_domain::providers::{Connection, ProviderCategory, normalize_base_url};
use beckon_domain::ticket::Named;
use beckon_domain::util::text;
use beckon_domain::util::validation::{require, require_identifier_length};
use beckon_sources::CallError;
use beckon_sources::traits::LookupKind;
use serde_json::json;

use super::ConnectionService;
use super::endpoint_urls::format_webhook_path;
use crate::config::require_resource;
use crate::format::to_json;
use crate::ports::KeyContext;
use crate::storage::encryption::WEBHOOK_PURPOSE;
use crate::{Error, Result};

impl ConnectionService {
    /// Calls the provider now. For a tracker or a chat, the result is also stored as the connection's status.
    pub async fn test_connection(&self, name: &str) -> Result<ConnectionStatus> {
        let saved = require_resource::<Connection>(&*self.db.load_config().await?, name)?.clone();
        let error = match self.call_provider(&saved).await {
            Ok(()) => None,
            Err(Error::Provider(error)) => Some(error.to_string()),
            Err(error) => return Err(error),
        };
        let status = self.health.get_connection_status(&*self.db.load_config().await?, &saved).await?;
        Ok(ConnectionStatus { verified: error.is_none(), error, ..status })
    }

    /// Registers this connection's webhook URL with its tracker, and returns that URL. `base_url` defaults to the
    /// `public_url` setting.
    pub async fn register_webhook(&self, name: &str, base_url: Option<&str>) -> Result<String> {
        let config = self.db.load_config().await?;
        let saved = require_resource::<Connection>(&config, name)?;
        let tracker = self.clients.require_tracker(saved).await?;
        let base_url = base_url.map(|url| normalize_base_url("url", url)).transpose()?;
        let base_url = base_url.or_else(|| config.settings.public_url.clone()).ok_or_else(|| {
            ValidationError::new("url", "give Beckon's public address, or set `public_url` in the settings")
        })?;
        let path = format_webhook_path(saved);
        let url = format!("{}{path}", base_url.trim_end_matches(&path));
        let Some(secret) = &saved.spec.webhook_secret else {
            return Err(Error::Conflict(format!("connection `{name}` has no webhook_secret; save one first")));
        };
        let secret = self.encryptor.decrypt(KeyContext { owner: name, purpose: WEBHOOK_PURPOSE }, secret).await?;
        tracker.register_webhook(&url, &secret, &config.list_watched_projects(name)).await?;
        Ok(url)
    }

    /// Lists the tracker's users, projects, labels or other entities whose name, id or alias contains `query`.
    pub async fn look_up_names(&self, name: &str, kind: LookupKind, query: &str) -> Result<Vec<Named>> {
        require_identifier_length("query", Some(query))?;
        let query = query.trim();
        require(kind != LookupKind::Users || !query.is_empty(), "query", "is required; give part of a name")?;
        let config = self.db.load_config().await?;
        let tracker = self.clients.require_tracker(require_resource::<Connection>(&config, name)?).await?;
        let mut candidates = tracker.list_candidates(kind, query, &config.list_watched_projects(name)).await?;
        // A provider's own search can match fields that it does not return, such as an e-mail address.
        if !tracker.filters_candidates(kind) {
            let folded_query = text::fold_case(query);
            candidates.retain(|candidate| {
                let mut names = [&candidate.name, &candidate.id].into_iter().chain(&candidate.aliases);
                names.any(|name| text::fold_case(name).contains(&folded_query))
            });
        }
        candidates.sort_by_cached_key(|candidate| text::fold_case(&candidate.name));
        let allows_equal_names = matches!(kind, LookupKind::Users | LookupKind::Projects);
        candidates
            .dedup_by(|first, second| first.name == second.name && (first.id == second.id || !allows_equal_names));
        Ok(candidates)
    }

    /// Makes one call that succeeds only if the connection works.
    async fn call_provider(&self, saved: &Saved<Connection>) -> Result<()> {
        let name = &saved.name;
        match saved.spec.kind.spec().category {
            ProviderCategory::Tracker => {
                self.clients.require_tracker(saved).await?;
                self.identities.refresh_identity(name).await
            }
            ProviderCategory::Chat if saved.spec.token.is_none() => {
                Err(Error::Conflict(format!("connection `{name}` has no token")))
            }
            ProviderCategory::Chat => self.identities.refresh_identity(name).await,
            ProviderCategory::Llm => {
                let request = "What can you do?".to_owned();
                let evaluation = ModelEvaluation { request, actions: Vec::new(), ticket: None, last_reply: None };
                let config = self.db.load_config().await?;
                let result = self.models.evaluate_model_connection(&config, saved, evaluation).await?;
                result.problem.map_or(Ok(()), |problem| Err(CallError::Rejected(problem).into()))
            }
            ProviderCategory::Endpoint => {
                Err(Error::Conflict(format!("connection `{name}` only receives; post to its URL to test it")))
            }
            ProviderCategory::Oidc => {
                beckon_sources::oidc::discover(self.clients.net(), &saved.spec).await?;
                Ok(())
            }
            ProviderCategory::OutboundWebhook => {
                let id = self.db.new_id();
                let body = to_json(&json!({"id": id, "type": "test", "timestamp": self.db.now(), "data": {}}));
                self.clients.call_webhook(&*self.db.load_config().await?, name, &id, body).await
            }
        }
    }
}
