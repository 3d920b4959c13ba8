//! GitHub's GraphQL API, for what its REST API lacks: the resolution of review threads, and marking a draft ready.

use beckon_domain::util::text;
use beckon_net::Method;
use serde_json::{Value, json};

use super::client::{Client, Principal, build_rate_limit_error};
use crate::common::json::JsonExt;
use crate::error::{CallError, CallResult};

pub struct GraphQlResponse {
    /// The fields that failed are null.
    pub data: Value,
    errors: Value,
}

impl GraphQlResponse {
    /// Fails if any field did.
    pub fn into_complete_data(self) -> CallResult<Value> {
        let Some(error) = self.errors.array_or_empty().first() else { return Ok(self.data) };
        let detail = text::to_single_line(error["message"].str_or_empty(), 300);
        let message = format!("GitHub's GraphQL API returned an error ({detail})");
        Err(match error["type"].as_str() {
            Some("NOT_FOUND") => CallError::NotFound(message),
            Some("INTERNAL" | "SERVICE_UNAVAILABLE") => CallError::Retryable { message, retry_after: None },
            // A timeout has no type. Neither has an invalid query, but that has a code.
            None if error["extensions"]["code"].is_null() => CallError::Retryable { message, retry_after: None },
            _ => CallError::Rejected(message),
        })
    }
}

impl Client<'_> {
    /// Sends an idempotent `query` with the credentials for `repository`.
    pub async fn send_graphql(&self, repository: &str, query: &str, variables: Value) -> CallResult<GraphQlResponse> {
        let principal = Principal::Repository(repository);
        let request = self.context.net.build_request(Method::POST, &format_graphql_url(self.config.api_url))?;
        let request = self.authorize(principal, request.json(&json!({"query": query, "variables": variables}))).await?;
        let send = async {
            let response = self.send(request).await?;
            let mut body = self.parse_response(principal, &response)?;
            let errors = body.get_mut("errors").map(Value::take).unwrap_or_default();
            // The rate limit is reported with status 200.
            if errors.array_or_empty().iter().any(|error| error["type"].str_or_empty().starts_with("RATE_LIMIT")) {
                return Err(build_rate_limit_error(&response, self.context.now));
            }
            Ok(GraphQlResponse { data: body.get_mut("data").map(Value::take).unwrap_or_default(), errors })
        };
        send.await.map_err(CallError::for_read_only_call)
    }
}

/// The variables `owner` and `name` that identify `repository`.
pub fn build_repository_variables(repository: &str) -> Value {
    let (owner, name) = repository.split_once('/').unwrap_or_default();
    json!({"owner": owner, "name": name})
}

/// Enterprise Server has its REST API under `/api/v3`, and its GraphQL API at `/api/graphql`.
fn format_graphql_url(api_url: &str) -> String {
    match api_url.strip_suffix("/api/v3") {
        Some(origin) => format!("{origin}/api/graphql"),
        None => format!("{api_url}/graphql"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graphql_url_follows_the_api_url() {
        assert_eq!(format_graphql_url("https://api.github.com"), "https://api.github.com/graphql");
        assert_eq!(format_graphql_url("https://git.example/api/v3"), "https://git.example/api/graphql");
    }

    #[test]
    fn only_transient_errors_are_retryable() {
        let is_retryable = |error: Value| {
            let response = GraphQlResponse { data: Value::Null, errors: json!([error]) };
            response.into_complete_data().unwrap_err().is_retryable()
        };
        assert!(is_retryable(json!({"message": "timeout"})));
        assert!(!is_retryable(json!({"type": "FORBIDDEN"})));
        assert!(!is_retryable(json!({"extensions": {"code": "undefinedField"}})));
    }
}
