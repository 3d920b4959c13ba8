//! The list of providers, and the single registration of each.

use super::spec::{ProviderCategory, ProviderSpec};
use super::{
    ConnectionField, Source, endpoint, figma, github, gitlab, jira, linear, llm, notion, oidc, outbound_webhook, slack,
    teams,
};
use crate::util::string_enum::impl_string_enum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Provider {
    Jira,
    Linear,
    Notion,
    GitHub,
    GitLab,
    Figma,
    Slack,
    Teams,
    Anthropic,
    /// OpenAI, or any server with its chat completions API.
    OpenAi,
    Bedrock,
    /// A URL of the team's own that Beckon sends signed reports and lifecycle events to.
    Webhook,
    /// The identity provider that the console's users sign in with.
    Oidc,
    /// A secret URL that accepts any application's webhooks.
    Generic,
    /// A secret URL that accepts an application's inserts, updates and deletes.
    Records,
    /// A secret URL for an EventBridge API destination.
    EventBridge,
}

/// A connection's fields under the names and types that its provider gives them. See [`super::Connection::config`].
#[derive(Clone, Copy, Debug)]
pub enum ConnectionConfig<'a> {
    Jira(jira::JiraConfig<'a>),
    Linear(linear::LinearConfig<'a>),
    Notion(notion::NotionConfig<'a>),
    GitHub(github::GitHubConfig<'a>),
    GitLab(gitlab::GitLabConfig<'a>),
    Figma(figma::FigmaConfig<'a>),
    Slack(slack::SlackConfig<'a>),
    Teams(teams::TeamsConfig<'a>),
    Anthropic(llm::LlmConfig<'a>),
    OpenAi(llm::LlmConfig<'a>),
    Bedrock(llm::BedrockConfig<'a>),
    Webhook(outbound_webhook::OutboundWebhookConfig<'a>),
    Oidc(oidc::OidcConfig<'a>),
    Generic(endpoint::EndpointConfig<'a>),
    Records(endpoint::EndpointConfig<'a>),
    EventBridge(endpoint::EndpointConfig<'a>),
}

impl_string_enum!(Provider);

impl Provider {
    pub const fn spec(self) -> &'static ProviderSpec {
        match self {
            Self::Jira => &jira::SPEC,
            Self::Linear => &linear::SPEC,
            Self::Notion => &notion::SPEC,
            Self::GitHub => &github::SPEC,
            Self::GitLab => &gitlab::SPEC,
            Self::Figma => &figma::SPEC,
            Self::Slack => &slack::SPEC,
            Self::Teams => &teams::SPEC,
            Self::Anthropic => &llm::ANTHROPIC_SPEC,
            Self::OpenAi => &llm::OPENAI_SPEC,
            Self::Bedrock => &llm::BEDROCK_SPEC,
            Self::Webhook => &outbound_webhook::SPEC,
            Self::Oidc => &oidc::SPEC,
            Self::Generic => &endpoint::GENERIC_SPEC,
            Self::Records => &endpoint::RECORDS_SPEC,
            Self::EventBridge => &endpoint::EVENTBRIDGE_SPEC,
        }
    }

    /// The source of the events that a connection of this kind receives.
    pub fn source(self) -> Option<Source> {
        self.spec().source.map(|spec| spec.source)
    }

    /// Whether it has tickets: issues, pages, pull requests or design files.
    pub fn is_tracker(self) -> bool {
        self.spec().category == ProviderCategory::Tracker
    }

    pub fn is_endpoint(self) -> bool {
        self.spec().category == ProviderCategory::Endpoint
    }

    pub fn is_chat(self) -> bool {
        self.spec().category == ProviderCategory::Chat
    }

    pub fn is_model(self) -> bool {
        self.spec().category == ProviderCategory::Llm
    }

    /// The fields that an admin can set besides `kind`, in the order of a form: `url`, required, optional.
    pub fn list_fields(self) -> Vec<ConnectionField> {
        let url = (!self.is_endpoint()).then_some(&ConnectionField::Url);
        url.into_iter().chain(self.spec().required_fields).chain(self.spec().optional_fields).copied().collect()
    }
}
