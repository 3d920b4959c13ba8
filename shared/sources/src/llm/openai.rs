//! OpenAI's Chat Completions API, and servers that are compatible with it.

use beckon_domain::providers::Connection;
use beckon_domain::providers::llm::LlmConfig;
use beckon_domain::request::llm::LlmRequest;
use serde_json::{Value, json};

use super::vendor::{LlmVendor, ModelOutput, PreparedRequest};
use crate::common::json::JsonExt;

pub struct OpenAi;

impl LlmVendor for OpenAi {
    fn prepare_request(&self, connection: &Connection, request: &LlmRequest) -> PreparedRequest {
        let config = LlmConfig::new(connection);
        let site = connection.site();
        let is_openai_hosted = site.starts_with("api.openai.com") || site.contains(".openai.azure.com");
        // OpenAI's reasoning models reject `max_tokens`, and many compatible servers ignore its replacement.
        let max_tokens_field = if is_openai_hosted { "max_completion_tokens" } else { "max_tokens" };
        let json_schema = json!({"name": "answer", "strict": true, "schema": request.schema});
        let body = json!({
            "model": config.model,
            "messages": [{"role": "system", "content": request.system}, {"role": "user", "content": request.user}],
            "response_format": {"type": "json_schema", "json_schema": json_schema},
            max_tokens_field: request.max_tokens,
        });
        PreparedRequest { url: format!("{}/chat/completions", config.api_url), body: body.to_string() }
    }

    fn parse_output<'a>(&self, body: &'a Value) -> ModelOutput<'a> {
        let choice = &body["choices"][0];
        let is_refusal = !choice["message"]["refusal"].str_or_empty().is_empty();
        ModelOutput {
            text: choice["message"]["content"].str_or_empty().to_owned(),
            stop_reason: if is_refusal { "refusal" } else { choice["finish_reason"].str_or_empty() },
            input_token_fields: &["prompt_tokens"],
            output_token_field: "completion_tokens",
        }
    }
}
