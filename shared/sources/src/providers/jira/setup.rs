//! Jira connection setup: name lookups and webhook registration.

use beckon_domain::ticket::Named;
use beckon_net::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{self, Client};
use super::types::{NamedEntity, User};
use super::webhook::SUBSCRIBED_EVENTS;
use crate::common::json::JsonExt;
use crate::error::{CallError, CallResult};
use crate::traits::LookupKind;

/// The maximum number of 100-project pages that one lookup reads.
const MAX_PROJECT_PAGES: usize = 20;

impl Client {
    pub async fn list_names(&self, kind: LookupKind, query: &str) -> CallResult<Vec<Named>> {
        let entities: Vec<NamedEntity> = match kind {
            LookupKind::Users => {
                let query = [(if self.is_cloud() { "query" } else { "username" }, query), ("maxResults", "50")];
                return Ok(self
                    .get::<Vec<User>>("user/search", &query)
                    .await?
                    .into_iter()
                    .map(User::into_named)
                    .collect());
            }
            LookupKind::Projects if self.is_cloud() => self.list_cloud_projects(query).await?,
            LookupKind::Projects => self.get("project", &[]).await?,
            LookupKind::IssueTypes => self.get("issuetype", &[]).await?,
            LookupKind::Labels => {
                let suggestions: Value = self
                    .get("jql/autocompletedata/suggestions", &[("fieldName", "labels"), ("fieldValue", query)])
                    .await?;
                return Ok(suggestions["results"]
                    .collect_field("value")
                    .into_iter()
                    .map(|name| Named { id: name.clone(), name, aliases: Vec::new() })
                    .collect());
            }
            LookupKind::Statuses => self.get("status", &[]).await?,
        };
        Ok(entities.into_iter().map(NamedEntity::into_named).collect())
    }

    async fn list_cloud_projects(&self, query: &str) -> CallResult<Vec<NamedEntity>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            values: Vec<NamedEntity>,
            is_last: Option<bool>,
        }
        let mut projects = Vec::new();
        for _ in 0..MAX_PROJECT_PAGES {
            let parameters = [("query", query), ("startAt", &projects.len().to_string()), ("maxResults", "100")];
            let Page { values, is_last } = self.get("project/search", &parameters).await?;
            let is_last_page = values.is_empty() || is_last != Some(false);
            projects.extend(values);
            if is_last_page {
                return Ok(projects);
            }
        }
        Err(CallError::Rejected("the site has too many projects to list; narrow it with a query".to_owned()))
    }

    /// Creates or updates the webhook that posts to `url`. Requires a Jira admin.
    pub async fn upsert_webhook(&self, url: &str, secret: &str) -> CallResult<()> {
        let mut body = json!({
            "name": "Beckon", "url": url, "events": SUBSCRIBED_EVENTS, "excludeBody": false, "enabled": true,
            "secret": secret,
        });
        let mut path = "webhooks/1.0/webhook";
        let list_result = match self.send(self.build_request(Method::GET, path)?).await {
            // Data Center 10 has a different path and request body.
            Err(CallError::NotFound(_)) if !self.is_cloud() => {
                path = "jira-webhook/1.0/webhooks";
                let configuration = json!({"SECRET": secret, "EXCLUDE_BODY": "false"});
                body = json!({
                    "name": "Beckon", "url": url, "events": SUBSCRIBED_EVENTS, "active": true,
                    "configuration": configuration,
                });
                self.send(self.build_request(Method::GET, path)?).await
            }
            list_result => list_result,
        };
        let existing =
            client::parse_body::<Vec<Value>>(&list_result?)?.into_iter().find(|webhook| webhook["url"] == url);
        let id = existing.and_then(|webhook| {
            webhook["id"].as_u64().or_else(|| webhook["self"].as_str()?.rsplit('/').next()?.parse().ok())
        });
        let request = match id {
            Some(id) => self.build_request(Method::PUT, &format!("{path}/{id}"))?,
            None => self.build_request(Method::POST, path)?,
        };
        let redact_secret = |error: CallError| CallError::Rejected(error.to_string().replace(secret, "[secret]"));
        self.send(request.json(&body)).await.map(drop).map_err(redact_secret)
    }
}
