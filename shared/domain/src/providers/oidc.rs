//! The OpenID Connect identity provider that console users sign in with.

use super::spec::{DefaultUrl, ProviderCategory, ProviderSpec};
use super::{Connection, ConnectionConfig, ConnectionField, EncryptedSecret};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "OIDC",
    category: ProviderCategory::Oidc,
    source: None,
    required_fields: &[ConnectionField::AppId, ConnectionField::Token],
    optional_fields: {
        use ConnectionField::*;
        &[Admins, Viewers, GroupsClaim, Scopes]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::None,
    read_config: |connection| ConnectionConfig::Oidc(OidcConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| false,
    get_polling: |_| None,
};

#[derive(Clone, Copy, Debug)]
pub struct OidcConfig<'a> {
    pub issuer_url: &'a str,
    pub client_id: &'a str,
    pub client_secret: Option<&'a EncryptedSecret>,
    pub admin_groups: &'a [String],
    pub viewer_groups: &'a [String],
    /// The ID token claim that lists a user's groups.
    pub groups_claim: &'a str,
    /// Separated by spaces.
    pub scopes: &'a str,
}

impl<'a> OidcConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            issuer_url: &connection.url,
            client_id: connection.app_id.as_deref().unwrap_or_default(),
            client_secret: connection.token.as_ref(),
            admin_groups: &connection.admins,
            viewer_groups: &connection.viewers,
            groups_claim: connection.groups_claim.as_deref().unwrap_or("groups"),
            scopes: connection.scopes.as_deref().unwrap_or("openid email profile"),
        }
    }
}
