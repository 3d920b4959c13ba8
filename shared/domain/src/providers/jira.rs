//! Jira Cloud and Jira Data Center.

use super::spec::{Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec};
use super::{
    ConditionVariable, Connection, ConnectionConfig, ConnectionField, EncryptedSecret, EventKind, Polling, Source,
    TriggerField,
};
use crate::util::validation::{ValidationError, require};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "Jira",
    category: ProviderCategory::Tracker,
    source: Some(&SOURCE),
    required_fields: &[],
    optional_fields: {
        use ConnectionField::*;
        &[Token, WebhookSecret, ApiUrl, Deployment, Account, Email, MentionIds, Recover, Overlap]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::None,
    read_config: |connection| ConnectionConfig::Jira(JiraConfig::new(connection)),
    validate: |connection| JiraConfig::new(connection).validate(),
    is_bot_account: |_| false,
    get_polling: |connection| {
        Some(if JiraConfig::new(connection).recover { Polling::RECOVERY } else { Polling::CREDENTIAL_CHECK })
    },
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::Jira,
    category: SourceCategory::IssueTracker,
    event_kinds: EventKind::ISSUE_TRACKER_KINDS,
    trigger_fields: {
        use TriggerField::*;
        &[
            Connection, Project, IssueType, Assignee, Status, Priority, Component, Label, LabelAdded, Mention,
            MinAuthor, Bots, When, Debounce,
        ]
    },
    project_field: Some(TriggerField::Project),
    condition_variables: ConditionVariable::TICKET_VARIABLES,
    value_constraints: &[],
    capabilities: Capabilities {
        may_have_account_without_token: true,
        has_single_word_labels: true,
        always_has_issue_type: true,
        has_single_tenant_sites: true,
        custom_field_prefix: Some("customfield_"),
        format_comment_url: Some(|ticket_url, comment_id| format!("{ticket_url}?focusedCommentId={comment_id}")),
        ..Capabilities::NONE
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JiraDeployment {
    Cloud,
    DataCenter,
}

#[derive(Clone, Copy, Debug)]
pub struct JiraConfig<'a> {
    pub site_url: &'a str,
    /// `site_url`, unless the connection sets `api_url`.
    pub api_url: &'a str,
    pub deployment: JiraDeployment,
    /// The address of the account that owns `api_token`. Jira Cloud requires it.
    pub email: Option<&'a str>,
    pub api_token: Option<&'a EncryptedSecret>,
    pub webhook_secret: Option<&'a EncryptedSecret>,
    /// Whether to poll for events that no webhook delivered.
    pub recover: bool,
}

impl<'a> JiraConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        let email = connection.email.as_deref();
        let default_deployment = if email.is_some() { JiraDeployment::Cloud } else { JiraDeployment::DataCenter };
        Self {
            site_url: &connection.url,
            api_url: connection.api_url.as_ref().unwrap_or(&connection.url),
            deployment: connection.deployment.unwrap_or(default_deployment),
            email,
            api_token: connection.token.as_ref(),
            webhook_secret: connection.webhook_secret.as_ref(),
            recover: connection.recover.unwrap_or(true),
        }
    }

    fn validate(&self) -> Result<(), ValidationError> {
        let page_markers = ["/browse/", "/secure/", "/projects/", ".atlassian.net/"];
        let is_page_url = page_markers.iter().any(|marker| self.site_url.contains(marker));
        require(!is_page_url, "url", "is a page of the site; give only the site, such as https://acme.atlassian.net")?;
        let is_cloud = self.deployment == JiraDeployment::Cloud || self.site_url.ends_with(".atlassian.net");
        require(
            self.api_token.is_none() || !is_cloud || self.email.is_some(),
            "email",
            "is required with a Jira Cloud token; give the address of the token's account",
        )
    }
}
