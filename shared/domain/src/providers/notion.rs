//! Notion. Its tickets are the pages of a data source.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::{Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec};
use super::{
    ConditionVariable, Connection, ConnectionConfig, ConnectionField, EncryptedSecret, EventKind, PollMode, Polling,
    Source, TriggerField,
};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "Notion",
    category: ProviderCategory::Tracker,
    source: Some(&SOURCE),
    required_fields: &[ConnectionField::Token],
    optional_fields: {
        use ConnectionField::*;
        &[WebhookSecret, Account, MentionIds, Properties, Overlap]
    },
    has_verification_handshake: true,
    default_url: DefaultUrl::Fixed("https://api.notion.com"),
    read_config: |connection| ConnectionConfig::Notion(NotionConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| true,
    get_polling: |_| Some(Polling { mode: PollMode::Poll, interval: Duration::from_mins(5) }),
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::Notion,
    category: SourceCategory::IssueTracker,
    event_kinds: EventKind::ISSUE_TRACKER_KINDS,
    trigger_fields: {
        use TriggerField::*;
        &[
            Connection, DataSource, IssueType, Assignee, Status, Priority, Component, Label, LabelAdded, Mention,
            MinAuthor, Bots, When, Debounce,
        ]
    },
    project_field: Some(TriggerField::DataSource),
    condition_variables: ConditionVariable::TICKET_VARIABLES,
    value_constraints: &[],
    capabilities: Capabilities { uses_snapshots: true, has_assignee_aliases: true, ..Capabilities::NONE },
};

/// The names or ids of the page properties that hold a ticket's fields, where they differ from the defaults.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NotionProperties {
    /// `Type` unless set.
    #[serde(rename = "type")]
    pub issue_type: Option<String>,
    /// `Assignee` unless set.
    pub assignee: Option<String>,
    /// `Status` unless set.
    pub status: Option<String>,
    /// `Tags` unless set.
    pub labels: Option<String>,
    /// `Priority` unless set.
    pub priority: Option<String>,
    /// `Components` or `Component` unless set.
    pub components: Option<String>,
    /// `Blocked by` unless set.
    pub blocked_by: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct NotionConfig<'a> {
    pub api_url: &'a str,
    pub integration_token: Option<&'a EncryptedSecret>,
    /// The key of webhook signatures, which Notion sends in the verification handshake.
    pub verification_token: Option<&'a EncryptedSecret>,
    pub properties: Option<&'a NotionProperties>,
}

impl<'a> NotionConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            api_url: &connection.url,
            integration_token: connection.token.as_ref(),
            verification_token: connection.webhook_secret.as_ref(),
            properties: connection.properties.as_ref(),
        }
    }
}
