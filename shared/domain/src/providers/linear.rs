//! Linear.

use super::spec::{
    Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec, ValueConstraint,
};
use super::{
    ConditionVariable, Connection, ConnectionConfig, ConnectionField, EncryptedSecret, EventKind, Polling, Source,
    TriggerField,
};
use crate::util::text::eq_ignore_case;

/// Every value of an issue's `priorityLabel`. A workspace cannot define others.
const PRIORITY_NAMES: [&str; 5] = ["Urgent", "High", "Medium", "Low", "No priority"];

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "Linear",
    category: ProviderCategory::Tracker,
    source: Some(&SOURCE),
    required_fields: &[],
    optional_fields: {
        use ConnectionField::*;
        &[Token, WebhookSecret, Account, AppId, Recover, Overlap]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::Fixed("https://api.linear.app"),
    read_config: |connection| ConnectionConfig::Linear(LinearConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |connection| matches!(LinearConfig::new(connection).auth, LinearAuth::OAuthApp { .. }),
    get_polling: |connection| {
        Some(if LinearConfig::new(connection).recover { Polling::RECOVERY } else { Polling::CREDENTIAL_CHECK })
    },
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::Linear,
    category: SourceCategory::IssueTracker,
    event_kinds: EventKind::ISSUE_TRACKER_KINDS,
    trigger_fields: {
        use TriggerField::*;
        &[Connection, Team, Assignee, Status, Priority, Label, LabelAdded, Mention, MinAuthor, Bots, When, Debounce]
    },
    project_field: Some(TriggerField::Team),
    condition_variables: ConditionVariable::TICKET_VARIABLES,
    value_constraints: &[ValueConstraint {
        field: TriggerField::Priority,
        is_valid: |priority| PRIORITY_NAMES.iter().any(|name| eq_ignore_case(name, priority)),
        problem: "use Urgent, High, Medium, Low or No priority",
    }],
    capabilities: Capabilities { has_agent_sessions: true, has_plain_text_mentions: true, ..Capabilities::NONE },
};

#[derive(Clone, Copy, Debug)]
pub struct LinearConfig<'a> {
    pub api_url: &'a str,
    pub auth: LinearAuth<'a>,
    pub webhook_secret: Option<&'a EncryptedSecret>,
    /// Whether to poll for events that no webhook delivered.
    pub recover: bool,
}

/// The secret is `None` on a connection that only receives webhooks.
#[derive(Clone, Copy, Debug)]
pub enum LinearAuth<'a> {
    ApiKey(Option<&'a EncryptedSecret>),
    OAuthApp { client_id: &'a str, client_secret: Option<&'a EncryptedSecret> },
}

impl<'a> LinearConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        let auth = match &connection.app_id {
            Some(client_id) => LinearAuth::OAuthApp { client_id, client_secret: connection.token.as_ref() },
            None => LinearAuth::ApiKey(connection.token.as_ref()),
        };
        Self {
            api_url: &connection.url,
            auth,
            webhook_secret: connection.webhook_secret.as_ref(),
            recover: connection.recover.unwrap_or(true),
        }
    }
}
