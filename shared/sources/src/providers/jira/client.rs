//! Jira REST client: API version 3 on Cloud, version 2 on Data Center.

use beckon_domain::providers::jira::{JiraConfig, JiraDeployment};
use beckon_domain::util::text;
use beckon_net::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::site::Site;
use crate::common::json::{self, JsonExt};
use crate::common::rest;
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};

pub struct Client {
    net: beckon_net::Client,
    pub site: Site,
    base_url: String,
    pub deployment: JiraDeployment,
    email: Option<String>,
    token: String,
}

pub struct IssuePage {
    pub issues: Vec<Value>,
    pub next_cursor: Option<String>,
}

impl Client {
    pub fn new(context: ClientContext<'_>) -> Self {
        let connection = context.source.connection;
        let config = JiraConfig::new(connection);
        Self {
            net: context.net.clone(),
            site: Site::from_connection(connection),
            base_url: config.api_url.to_owned(),
            deployment: config.deployment,
            email: config.email.map(str::to_owned),
            token: context.token,
        }
    }

    pub fn is_cloud(&self) -> bool {
        self.deployment == JiraDeployment::Cloud
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> CallResult<T> {
        parse_body(&self.send(self.build_api_request(Method::GET, path)?.query(query)).await?)
    }

    pub fn build_api_request(&self, method: Method, path: &str) -> CallResult<RequestBuilder> {
        let version = if self.is_cloud() { 3 } else { 2 };
        self.build_request(method, &format!("api/{version}/{path}"))
    }

    /// Starts an authenticated request to `path` under `/rest`.
    pub fn build_request(&self, method: Method, path: &str) -> CallResult<RequestBuilder> {
        let request = self.net.build_request(method, &format!("{}/rest/{path}", self.base_url))?;
        Ok(match &self.email {
            Some(email) => request.basic_auth(email, Some(&self.token)),
            None => request.bearer_auth(&self.token),
        })
    }

    pub async fn send(&self, request: RequestBuilder) -> CallResult<Response> {
        let response = self.net.send(request.header("accept", "application/json")).await?;
        let status = response.status.as_u16();
        // With an invalid token some requests succeed anonymously, and only this header reports the failed login.
        let has_failed_login =
            response.get_header("x-seraph-loginreason").is_some_and(|reason| reason.contains("AUTHENTICAT"));
        if has_failed_login || status == 401 {
            return Err(CallError::Unauthorized("Jira did not accept the token; it may have expired".to_owned()));
        }
        if response.status.is_success() {
            return Ok(response);
        }
        let message = format!("Jira returned {status}{}", self.format_error_details(&response));
        // Jira uses 410 for a removed endpoint, not for a deleted issue.
        Err(if status == 410 { CallError::Rejected(message) } else { rest::classify_error(&response, message) })
    }

    /// Returns one page of the issues that match `query`.
    pub async fn search_issues(&self, query: &[(&str, &str)], cursor: Option<&str>) -> CallResult<IssuePage> {
        let (path, cursor_parameter) =
            if self.is_cloud() { ("search/jql", "nextPageToken") } else { ("search", "startAt") };
        let mut query = query.to_vec();
        query.extend(cursor.map(|cursor| (cursor_parameter, cursor)));
        let page: Value = self.get(path, &query).await?;
        let issues = page["issues"].array_or_empty().to_vec();
        let next_cursor = if self.is_cloud() {
            page["nextPageToken"].as_str().map(str::to_owned)
        } else {
            let next_index = page["startAt"].as_u64().unwrap_or_default() + issues.len() as u64;
            (!issues.is_empty() && Some(next_index) < page["total"].as_u64()).then(|| next_index.to_string())
        };
        Ok(IssuePage { issues, next_cursor })
    }

    /// Jira's error messages in parentheses, with the token redacted. Empty if there are none.
    fn format_error_details(&self, response: &Response) -> String {
        let body: Value = json::parse_response(&response.body).unwrap_or_default();
        let field_errors = body["errors"].as_object().into_iter().flat_map(|errors| errors.values());
        let errors = body["errorMessages"].array_or_empty().iter().chain(field_errors);
        let details = errors.filter_map(Value::as_str).collect::<Vec<_>>().join("; ").replace(&self.token, "[token]");
        if details.is_empty() { details } else { format!(" ({})", text::to_single_line(&details, 300)) }
    }
}

pub fn parse_body<T: DeserializeOwned>(response: &Response) -> CallResult<T> {
    json::parse_response(&response.body).map_err(|cause| rest::invalid_json_error("Jira", &cause))
}
