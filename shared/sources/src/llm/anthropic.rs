//! Anthropic's Messages API.

use beckon_domain::providers::Connection;
use beckon_domain::providers::llm::LlmConfig;
use beckon_domain::request::llm::LlmRequest;
use beckon_net::RequestBuilder;
use serde_json::{Value, json};

use super::vendor::{Header, LlmVendor, ModelOutput, PreparedRequest, join_text_blocks};
use crate::common::json::JsonExt;

pub struct Anthropic;

impl LlmVendor for Anthropic {
    fn prepare_request(&self, connection: &Connection, request: &LlmRequest) -> PreparedRequest {
        let config = LlmConfig::new(connection);
        let body = json!({
            "model": config.model,
            "max_tokens": request.max_tokens,
            "system": request.system,
            "messages": [{"role": "user", "content": request.user}],
            "output_config": {"format": {"type": "json_schema", "schema": request.schema}},
        });
        PreparedRequest { url: format!("{}/v1/messages", config.api_url), body: body.to_string() }
    }

    fn parse_output<'a>(&self, body: &'a Value) -> ModelOutput<'a> {
        ModelOutput {
            text: join_text_blocks(&body["content"]),
            stop_reason: body["stop_reason"].str_or_empty(),
            input_token_fields: &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"],
            output_token_field: "output_tokens",
        }
    }

    fn build_auth_header(&self, api_key: &str) -> Header {
        Header { name: "x-api-key".to_owned(), value: api_key.to_owned() }
    }

    fn add_vendor_headers(&self, request: RequestBuilder) -> RequestBuilder {
        request.header("anthropic-version", "2023-06-01")
    }
}
