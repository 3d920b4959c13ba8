//! The flat wire format of a connection, which has the fields of every provider.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::ConnectionField;
use crate::providers::Provider;
use crate::providers::endpoint::SigningScheme;
use crate::providers::jira::JiraDeployment;
use crate::providers::notion::NotionProperties;
use crate::providers::outbound_webhook::Topic;
use crate::util::config_values::{DurationSpec, deserialize_present, deserialize_string_or_number};

/// Whose account a token belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AccountType {
    /// An account that only Beckon uses. Its events never fire a rule, and mentions of it address Beckon.
    Dedicated,
    /// A person's account. Its events can fire rules, and mentions of it address that person.
    Personal,
}

// Fields whose meaning depends on the provider are private: read them through `Connection::config`.
/// A connection as admins write it. An omitted secret keeps its value; null removes it.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Connection)]
pub struct ConnectionBody {
    pub kind: Provider,
    /// A tracker's site, or a webhook's URL. For the other kinds it overrides the default URL of their API.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
    /// The base URL of API calls, if that is not `url`, as with Atlassian's scoped tokens.
    pub(in crate::providers) api_url: Option<String>,
    /// If omitted, `cloud` when there is an `email` and `data_center` otherwise.
    pub(in crate::providers) deployment: Option<JiraDeployment>,
    pub account: Option<AccountType>,
    pub(in crate::providers) email: Option<String>,
    /// The lifecycle events that a webhook connection subscribes to.
    pub events: Vec<Topic>,
    /// Additional accounts whose mention addresses Beckon, such as a Rovo agent's.
    pub mention_ids: Vec<String>,
    /// The workspace whose `requests` apply to a chat's requests.
    pub workspace: Option<String>,
    /// Whether a chat's requests wait for the requester to confirm with "go".
    pub confirm: Option<bool>,
    /// Polls a code host every two minutes, for a deployment with no public URL.
    pub(in crate::providers) poll: Option<bool>,
    /// Whether to poll for events that no webhook delivered. True unless set.
    pub(in crate::providers) recover: Option<bool>,
    pub(in crate::providers) properties: Option<NotionProperties>,
    /// A GitHub App's id, or another application's client id, whose client secret is the `token`.
    #[serde(deserialize_with = "deserialize_string_or_number")]
    pub(in crate::providers) app_id: Option<String>,
    /// The only Microsoft tenant that the connection serves.
    pub(in crate::providers) tenant_id: Option<String>,
    /// Overrides the base URL of Microsoft's token and key services.
    pub(in crate::providers) login_url: Option<String>,
    /// The provider's name for the model.
    pub model: Option<String>,
    /// The AWS region of a Bedrock model.
    pub region: Option<String>,
    pub signing: Option<SigningScheme>,
    /// For `signing: hmac`. `X-Signature` unless set.
    pub(in crate::providers) signature_header: Option<String>,
    /// The id that identifies duplicates of an endpoint's event: a path in the payload, or `header:NAME`.
    pub(in crate::providers) duplicate_key: Option<String>,
    /// The groups whose members sign in as admins.
    pub admins: Vec<String>,
    /// The groups whose members sign in as viewers.
    pub viewers: Vec<String>,
    /// The ID token's claim that lists groups. `groups` unless set.
    pub groups_claim: Option<String>,
    /// `openid email profile` unless set.
    pub(in crate::providers) scopes: Option<String>,
    /// How long a rotated `webhook_secret` or URL remains valid, such as `1h`. If omitted, it is revoked immediately.
    #[schema(value_type = Option<String>)]
    pub overlap: Option<DurationSpec>,
    /// The environment variable that a configuration file took each field from, so that an export can reference it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub from_env: BTreeMap<String, String>,
    // Secrets are deserialised as any JSON value, because serde's error for a wrong type would quote them.
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(write_only, value_type = Option<String>)]
    pub(super) token: Option<Value>,
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(write_only, value_type = Option<String>)]
    pub(super) webhook_secret: Option<Value>,
    /// A GitHub App's private key, as PEM. It is stored as the `token`.
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(write_only, value_type = Option<String>)]
    pub(super) private_key: Option<Value>,
}

impl ConnectionBody {
    /// `url` without its scheme. It is part of every ticket's identity.
    pub fn site(&self) -> &str {
        self.url.split_once("://").map_or(&self.url, |(_, site)| site)
    }

    /// The e-mail address of the account that the credentials belong to, if the connection states it.
    pub fn get_account_email(&self) -> Option<&str> {
        self.email.as_deref()
    }

    /// The name and value of each field that holds a URL which Beckon calls.
    pub fn list_urls(&self) -> [(&'static str, Option<&String>); 3] {
        [
            ("url", Some(&self.url).filter(|url| !url.is_empty())),
            ("api_url", self.api_url.as_ref()),
            ("login_url", self.login_url.as_ref()),
        ]
    }

    /// The field that admins write the stored [`super::Connection::token`] in.
    pub fn get_credential_field(&self) -> ConnectionField {
        let uses_private_key =
            self.app_id.is_some() && self.kind.spec().optional_fields.contains(&ConnectionField::PrivateKey);
        if uses_private_key { ConnectionField::PrivateKey } else { ConnectionField::Token }
    }
}
