//! Figma. Its tickets are comment threads, frames and files.

use super::spec::{
    Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec, ValueConstraint,
};
use super::{
    ConditionVariable, Connection, ConnectionConfig, ConnectionField, EncryptedSecret, EventKind, Polling, Source,
    TriggerField,
};
use crate::util::text::eq_ignore_case;

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "Figma",
    category: ProviderCategory::Tracker,
    source: Some(&SOURCE),
    required_fields: &[ConnectionField::WebhookSecret],
    optional_fields: {
        use ConnectionField::*;
        &[Token, Account, MentionIds, Overlap]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::Fixed("https://api.figma.com"),
    read_config: |connection| ConnectionConfig::Figma(FigmaConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| false,
    get_polling: |_| Some(Polling::CREDENTIAL_CHECK),
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::Figma,
    category: SourceCategory::DesignTool,
    event_kinds: {
        use EventKind::*;
        &[CommentAdded, DevStatusChanged, VersionNamed, LibraryPublished, FileUpdated]
    },
    trigger_fields: {
        use TriggerField::*;
        &[Connection, Binding, Status, Keyword, Mention, MinAuthor, When, Debounce]
    },
    project_field: Some(TriggerField::Binding),
    condition_variables: ConditionVariable::TICKET_VARIABLES,
    value_constraints: &[
        ValueConstraint {
            field: TriggerField::Status,
            is_valid: is_dev_status,
            problem: "use ready_for_dev, completed or none",
        },
        ValueConstraint {
            field: TriggerField::Binding,
            is_valid: is_binding,
            problem: "write a Figma binding as team:ID, project:ID or file:KEY",
        },
    ],
    capabilities: Capabilities {
        // An event names its file; the file's project and team require a lookup.
        has_partial_ticket_fields: true,
        uses_people_for_membership: true,
        requires_workspace: true,
        ..Capabilities::NONE
    },
};

#[derive(Clone, Copy, Debug)]
pub struct FigmaConfig<'a> {
    pub api_url: &'a str,
    pub access_token: Option<&'a EncryptedSecret>,
    /// The shared secret that Figma includes in each webhook body.
    pub passcode: Option<&'a EncryptedSecret>,
}

impl<'a> FigmaConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            api_url: &connection.url,
            access_token: connection.token.as_ref(),
            passcode: connection.webhook_secret.as_ref(),
        }
    }
}

fn is_dev_status(value: &str) -> bool {
    ["ready_for_dev", "completed", "none"].iter().any(|status| eq_ignore_case(status, &value.replace(' ', "_")))
}

fn is_binding(value: &str) -> bool {
    let (scope, id) = value.split_once(':').unwrap_or_default();
    ["team", "project", "file"].contains(&scope) && !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric())
}
