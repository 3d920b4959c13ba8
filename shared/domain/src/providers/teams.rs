//! Microsoft Teams.

use super::spec::{Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec};
use super::{Connection, ConnectionConfig, ConnectionField, EncryptedSecret, Polling, Source};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "Teams",
    category: ProviderCategory::Chat,
    source: Some(&SOURCE),
    required_fields: &[ConnectionField::AppId, ConnectionField::TenantId],
    optional_fields: {
        use ConnectionField::*;
        &[Token, LoginUrl, Workspace, Confirm]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::Fixed("https://smba.trafficmanager.net/teams"),
    read_config: |connection| ConnectionConfig::Teams(TeamsConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| false,
    get_polling: |_| Some(Polling::CREDENTIAL_CHECK),
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::Teams,
    category: SourceCategory::Chat,
    event_kinds: &[],
    trigger_fields: &[],
    project_field: None,
    condition_variables: &[],
    value_constraints: &[],
    capabilities: Capabilities::NONE,
};

#[derive(Clone, Copy, Debug)]
pub struct TeamsConfig<'a> {
    /// The Bot Connector's base URL.
    pub service_url: &'a str,
    pub client_id: &'a str,
    pub tenant_id: &'a str,
    /// Overrides the base URL of Microsoft's token and key services.
    pub login_url: Option<&'a str>,
    pub client_secret: Option<&'a EncryptedSecret>,
}

impl<'a> TeamsConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            service_url: &connection.url,
            client_id: connection.app_id.as_deref().unwrap_or_default(),
            tenant_id: connection.tenant_id.as_deref().unwrap_or_default(),
            login_url: connection.login_url.as_deref(),
            client_secret: connection.token.as_ref(),
        }
    }
}
