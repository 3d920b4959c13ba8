use std::sync::Mutex;

use async_trait::async_trait;
use serde_json::json;

use super::*;
use crate::common::ListQuery;

/// Records each request and returns a fixed response.
struct StubTransport {
    response: ApiResponse,
    requests: Mutex<Vec<ApiRequest>>,
}

#[async_trait]
impl Transport for StubTransport {
    async fn send(&self, request: ApiRequest) -> Result<ApiResponse, ClientError> {
        self.requests.lock().unwrap().push(request);
        Ok(self.response.clone())
    }
}

fn create_client(status: u16, body: &'static str) -> Client<StubTransport> {
    let response = ApiResponse { status, body: body.into() };
    Client::from_transport(StubTransport { response, requests: Mutex::default() })
}

#[test]
fn path_and_query_parameters_are_encoded() {
    let client = create_client(200, "");
    assert_eq!(client.get_rule("a/b?c#{name}").get_relative_path(), "rules/a%2Fb%3Fc%23%7Bname%7D");
    assert_eq!(client.revoke_token("agent:builder").get_relative_path(), "tokens/agent:builder");
    let query = ListQuery { limit: Some(5), ticket: Some("a&b #1".to_owned()), ..ListQuery::default() };
    assert_eq!(client.list_jobs(&query).get_relative_path(), "jobs?limit=5&ticket=a%26b+%231");
}

#[tokio::test]
async fn a_parameter_that_would_change_the_route_is_not_sent() {
    let client = create_client(204, "");
    for key in ["", ".", ".."] {
        let result = client.delete_rule_state("bugs", key).send().await;
        assert!(matches!(result, Err(ClientError::InvalidRequest(_))), "{key}");
    }
    assert!(client.get_transport().requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn an_empty_response_decodes_as_unit_and_optional_headers_are_sent_only_if_set() {
    let client = create_client(204, "");
    client.delete_rule("bugs").with_if_match(Some(3)).with_idempotency_key(None::<&str>).send().await.unwrap();
    assert_eq!(client.get_transport().requests.lock().unwrap()[0].headers, [("if-match", "3".to_owned())]);
}

#[tokio::test]
async fn the_json_form_of_a_response_keeps_unknown_fields() {
    let client = create_client(200, r#"{"url": "https://beckon.example/hooks", "added": 1}"#);
    let response = client.register_webhook("jira", &Default::default()).send_typed_and_json().await.unwrap();
    assert_eq!(response.typed.url.as_deref(), Some("https://beckon.example/hooks"));
    assert_eq!(response.json["added"], json!(1));
}

#[tokio::test]
async fn an_error_status_reports_whether_the_body_was_a_problem_document() {
    let client = create_client(422, r#"{"detail": "limit: use 1 to 1000", "field": "limit"}"#);
    let error = client.get_settings().send().await.unwrap_err();
    assert!(!error.is_retryable());
    assert_eq!(error.to_string(), "limit: use 1 to 1000");
    assert!(matches!(error, ClientError::Status { field: Some(_), has_problem_document: true, .. }));

    let error = create_client(502, "<html>").get_settings().send().await.unwrap_err();
    assert!(error.is_retryable());
    assert!(matches!(error, ClientError::Status { status: 502, has_problem_document: false, .. }));
}
