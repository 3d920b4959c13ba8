//! Amazon Bedrock's Converse API.

use beckon_domain::providers::Connection;
use beckon_domain::providers::llm::BedrockConfig;
use beckon_domain::request::llm::LlmRequest;
use serde_json::{Value, json};

use super::vendor::{LlmVendor, ModelOutput, PreparedRequest, join_text_blocks};
use crate::common::json::JsonExt;
use crate::common::rest::percent_encode;

pub struct Bedrock;

impl LlmVendor for Bedrock {
    fn prepare_request(&self, connection: &Connection, request: &LlmRequest) -> PreparedRequest {
        let structure = json!({"jsonSchema": {"name": "answer", "schema": request.schema.to_string()}});
        let body = json!({
            "system": [{"text": request.system}],
            "messages": [{"role": "user", "content": [{"text": request.user}]}],
            "inferenceConfig": {"maxTokens": request.max_tokens},
            "outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}},
        });
        let config = BedrockConfig::new(connection);
        let model_id = percent_encode(config.model);
        PreparedRequest { url: format!("{}/model/{model_id}/converse", config.api_url), body: body.to_string() }
    }

    fn parse_output<'a>(&self, body: &'a Value) -> ModelOutput<'a> {
        ModelOutput {
            text: join_text_blocks(&body["output"]["message"]["content"]),
            stop_reason: body["stopReason"].str_or_empty(),
            input_token_fields: &["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"],
            output_token_field: "outputTokens",
        }
    }

    fn get_aws_signing_region<'a>(&self, connection: &'a Connection) -> Option<&'a str> {
        Some(BedrockConfig::new(connection).region)
    }
}
