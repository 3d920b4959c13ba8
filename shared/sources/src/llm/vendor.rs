//! [`LlmVendor`]: what differs between model providers, and the HTTP call that they share.

use std::time::{Duration, Instant};

use beckon_domain::providers::Connection;
use beckon_domain::request::MenuReason;
use beckon_domain::request::llm::LlmRequest;
use beckon_domain::spend::Usage;
use beckon_net::{Method, RequestBuilder, Response};
use serde_json::Value;

use super::completion::Completion;
use crate::common::json::{self, JsonExt};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Caps each reported token count, so that their sum fits a `u32`.
const MAX_TOKEN_COUNT: u64 = 100_000_000;

/// A request without its credentials.
pub struct PreparedRequest {
    pub url: String,
    pub body: String,
}

pub struct Header {
    pub name: String,
    pub value: String,
}

impl From<(String, String)> for Header {
    fn from((name, value): (String, String)) -> Self {
        Self { name, value }
    }
}

/// The parts of a successful response.
pub struct ModelOutput<'a> {
    pub text: String,
    pub stop_reason: &'a str,
    /// The fields of the response's `usage` whose sum is the number of input tokens.
    pub input_token_fields: &'static [&'static str],
    pub output_token_field: &'static str,
}

pub trait LlmVendor: Sync {
    fn prepare_request(&self, connection: &Connection, request: &LlmRequest) -> PreparedRequest;

    fn parse_output<'a>(&self, body: &'a Value) -> ModelOutput<'a>;

    fn build_auth_header(&self, api_key: &str) -> Header {
        Header { name: "authorization".to_owned(), value: format!("Bearer {api_key}") }
    }

    /// The region to sign requests for with AWS credentials, when the connection has no API key.
    fn get_aws_signing_region<'a>(&self, _connection: &'a Connection) -> Option<&'a str> {
        None
    }

    fn add_vendor_headers(&self, request: RequestBuilder) -> RequestBuilder {
        request
    }
}

impl dyn LlmVendor {
    /// Makes one attempt only, because a retry could be billed twice.
    pub async fn send_request(
        &self,
        net: &beckon_net::Client,
        connection: &Connection,
        prepared: PreparedRequest,
        credentials: Vec<Header>,
    ) -> Completion {
        let started_at = Instant::now();
        let send = async {
            let request = net.build_request(Method::POST, &prepared.url)?.header("content-type", "application/json");
            let mut request = self.add_vendor_headers(request);
            for Header { name, value } in credentials {
                request = request.header(name, value);
            }
            net.send(request.timeout(REQUEST_TIMEOUT).body(prepared.body)).await
        };
        match send.await {
            Ok(response) => self.parse_response(connection, &response),
            Err(error) if started_at.elapsed() >= REQUEST_TIMEOUT => Completion::failed(MenuReason::Timeout, error),
            Err(error) => Completion::failed(MenuReason::ProviderError, error),
        }
    }

    fn parse_response(&self, connection: &Connection, response: &Response) -> Completion {
        let body: Value = json::parse_response(&response.body).unwrap_or_default();
        if !response.status.is_success() {
            return Completion::from_error_response(response.status.as_u16(), &body, response.get_retry_after());
        }
        let output = self.parse_output(&body);
        let count_tokens = |field: &str| body["usage"][field].as_u64().unwrap_or(0).min(MAX_TOKEN_COUNT) as u32;
        let usage = body["usage"].is_object().then(|| Usage {
            model: connection.model.clone(),
            input_tokens: output.input_token_fields.iter().map(|field| count_tokens(field)).sum(),
            output_tokens: count_tokens(output.output_token_field),
        });
        Completion::from_output(output.text, output.stop_reason, usage)
    }
}

/// Concatenates the `text` of each block in an array of content blocks.
pub(super) fn join_text_blocks(blocks: &Value) -> String {
    blocks.array_or_empty().iter().filter_map(|block| block["text"].as_str()).collect()
}
