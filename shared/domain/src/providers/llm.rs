//! The LLM providers: Anthropic, OpenAI and Amazon Bedrock.

use super::spec::{DefaultUrl, ProviderCategory, ProviderSpec};
use super::{Connection, ConnectionConfig, ConnectionField, EncryptedSecret};
use crate::util::validation::ValidationError;

pub(super) const ANTHROPIC_SPEC: ProviderSpec = ProviderSpec {
    display_name: "Anthropic",
    category: ProviderCategory::Llm,
    source: None,
    required_fields: &[ConnectionField::Model, ConnectionField::Token],
    optional_fields: &[],
    has_verification_handshake: false,
    default_url: DefaultUrl::Fixed("https://api.anthropic.com"),
    read_config: |connection| ConnectionConfig::Anthropic(LlmConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| false,
    get_polling: |_| None,
};

pub(super) const OPENAI_SPEC: ProviderSpec = ProviderSpec {
    display_name: "OpenAI",
    required_fields: &[ConnectionField::Model],
    optional_fields: &[ConnectionField::Token],
    default_url: DefaultUrl::Fixed("https://api.openai.com/v1"),
    read_config: |connection| ConnectionConfig::OpenAi(LlmConfig::new(connection)),
    ..ANTHROPIC_SPEC
};

pub(super) const BEDROCK_SPEC: ProviderSpec = ProviderSpec {
    display_name: "Bedrock",
    required_fields: &[ConnectionField::Model, ConnectionField::Region],
    optional_fields: &[ConnectionField::Token],
    default_url: DefaultUrl::Computed(|body| match &body.region {
        Some(region) => Ok(format!("https://bedrock-runtime.{region}.amazonaws.com")),
        None => Err(ValidationError::new("region", "is required")),
    }),
    read_config: |connection| ConnectionConfig::Bedrock(BedrockConfig::new(connection)),
    ..ANTHROPIC_SPEC
};

#[derive(Clone, Copy, Debug)]
pub struct LlmConfig<'a> {
    pub api_url: &'a str,
    pub model: &'a str,
    pub api_key: Option<&'a EncryptedSecret>,
}

impl<'a> LlmConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            api_url: &connection.url,
            model: connection.model.as_deref().unwrap_or_default(),
            api_key: connection.token.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct BedrockConfig<'a> {
    pub api_url: &'a str,
    pub model: &'a str,
    pub region: &'a str,
    /// Without one, requests are signed with the process's AWS credentials.
    pub api_key: Option<&'a EncryptedSecret>,
}

impl<'a> BedrockConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        let LlmConfig { api_url, model, api_key } = LlmConfig::new(connection);
        Self { api_url, model, region: connection.region.as_deref().unwrap_or_default(), api_key }
    }
}
