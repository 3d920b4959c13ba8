//! Outbound webhooks: a URL that Beckon sends signed reports and lifecycle events to.

use super::spec::{DefaultUrl, ProviderCategory, ProviderSpec};
use super::{Connection, ConnectionConfig, ConnectionField, EncryptedSecret};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "Webhook",
    category: ProviderCategory::OutboundWebhook,
    source: None,
    required_fields: &[ConnectionField::WebhookSecret],
    optional_fields: &[ConnectionField::Events, ConnectionField::Overlap],
    has_verification_handshake: false,
    default_url: DefaultUrl::None,
    read_config: |connection| ConnectionConfig::Webhook(OutboundWebhookConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| false,
    get_polling: |_| None,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    #[serde(rename = "job.finished")]
    #[strum(serialize = "job.finished")]
    JobFinished,
    #[serde(rename = "job.needs_input")]
    #[strum(serialize = "job.needs_input")]
    JobNeedsInput,
    #[serde(rename = "job.needs_review")]
    #[strum(serialize = "job.needs_review")]
    JobNeedsReview,
    #[serde(rename = "run.finished")]
    #[strum(serialize = "run.finished")]
    RunFinished,
    #[serde(rename = "task.needs_approval")]
    #[strum(serialize = "task.needs_approval")]
    TaskNeedsApproval,
    #[serde(rename = "pull_request.opened")]
    #[strum(serialize = "pull_request.opened")]
    PullRequestOpened,
    #[serde(rename = "pull_request.merged")]
    #[strum(serialize = "pull_request.merged")]
    PullRequestMerged,
    #[serde(rename = "pull_request.closed")]
    #[strum(serialize = "pull_request.closed")]
    PullRequestClosed,
    #[serde(rename = "rule.paused")]
    #[strum(serialize = "rule.paused")]
    RulePaused,
    #[serde(rename = "rule.warning")]
    #[strum(serialize = "rule.warning")]
    RuleWarning,
    #[serde(rename = "connection.failing")]
    #[strum(serialize = "connection.failing")]
    ConnectionFailing,
}

impl Topic {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct OutboundWebhookConfig<'a> {
    pub url: &'a str,
    /// The lifecycle events that the connection subscribes to.
    pub topics: &'a [Topic],
    pub signing_secret: Option<&'a EncryptedSecret>,
}

impl<'a> OutboundWebhookConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self { url: &connection.url, topics: &connection.events, signing_secret: connection.webhook_secret.as_ref() }
    }
}
