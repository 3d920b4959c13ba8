//! Slack.

use super::spec::{Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec};
use super::{Connection, ConnectionConfig, ConnectionField, EncryptedSecret, Polling, Source};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "Slack",
    category: ProviderCategory::Chat,
    source: Some(&SOURCE),
    required_fields: &[ConnectionField::WebhookSecret],
    optional_fields: {
        use ConnectionField::*;
        &[Token, Workspace, Confirm, Overlap]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::Fixed("https://slack.com/api"),
    read_config: |connection| ConnectionConfig::Slack(SlackConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| false,
    get_polling: |_| Some(Polling::CREDENTIAL_CHECK),
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::Slack,
    category: SourceCategory::Chat,
    event_kinds: &[],
    trigger_fields: &[],
    project_field: None,
    condition_variables: &[],
    value_constraints: &[],
    capabilities: Capabilities::NONE,
};

#[derive(Clone, Copy, Debug)]
pub struct SlackConfig<'a> {
    pub api_url: &'a str,
    pub bot_token: Option<&'a EncryptedSecret>,
    pub signing_secret: Option<&'a EncryptedSecret>,
}

impl<'a> SlackConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            api_url: &connection.url,
            bot_token: connection.token.as_ref(),
            signing_secret: connection.webhook_secret.as_ref(),
        }
    }
}
