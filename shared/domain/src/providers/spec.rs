//! The types that describe a provider and its event source: fields, events, filters and capability flags.

use super::{
    ConditionVariable, Connection, ConnectionBody, ConnectionConfig, ConnectionField, EventKind, Polling, Source,
    TriggerField,
};
use crate::util::validation::ValidationError;

/// Everything that the domain and the engine know about one kind of connection.
pub struct ProviderSpec {
    pub display_name: &'static str,
    pub category: ProviderCategory,
    /// `None` for a provider that sends no events.
    pub source: Option<&'static SourceSpec>,
    pub required_fields: &'static [ConnectionField],
    /// Besides `kind`, `url` and `from_env`, which apply to every provider.
    pub optional_fields: &'static [ConnectionField],
    /// Whether the provider generates the webhook secret, and sends it in an unsigned first request.
    pub has_verification_handshake: bool,
    pub(super) default_url: DefaultUrl,
    pub(super) read_config: fn(&Connection) -> ConnectionConfig<'_>,
    /// The checks beyond field presence and those common to the category.
    pub(super) validate: fn(&Connection) -> Result<(), ValidationError>,
    /// Whether the credentials are a bot's, so that `account` defaults to `dedicated`.
    pub(super) is_bot_account: fn(&Connection) -> bool,
    /// How a connection that has credentials is polled. `None` if it never is.
    pub(super) get_polling: fn(&Connection) -> Option<Polling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderCategory {
    /// An issue tracker, a code host or a design tool.
    Tracker,
    Chat,
    Llm,
    /// A secret URL that the team's own applications post to.
    Endpoint,
    Oidc,
    OutboundWebhook,
}

/// The `url` of a connection that does not set one.
pub(super) enum DefaultUrl {
    /// `url` is required, or for an endpoint, not allowed.
    None,
    Fixed(&'static str),
    Computed(fn(&ConnectionBody) -> Result<String, ValidationError>),
}

/// What triggers can use from one event source, and how its events behave.
pub struct SourceSpec {
    pub source: Source,
    pub category: SourceCategory,
    /// The values that a trigger's `events` can list.
    pub event_kinds: &'static [EventKind],
    /// The fields that a trigger can set, besides `source` and `events`.
    pub trigger_fields: &'static [TriggerField],
    /// The filter on the project, team, board or repository that an event belongs to.
    pub project_field: Option<TriggerField>,
    pub condition_variables: &'static [ConditionVariable],
    /// Restrictions on filter values, beyond those that apply to every source.
    pub value_constraints: &'static [ValueConstraint],
    pub capabilities: Capabilities,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceCategory {
    /// Its tickets have workflow statuses.
    IssueTracker,
    CodeHost,
    DesignTool,
    Chat,
    Endpoint,
    Runner,
    /// Beckon's own completed jobs.
    Job,
    Schedule,
    Manual,
}

/// A restriction on each value of one filter.
pub struct ValueConstraint {
    pub field: TriggerField,
    pub is_valid: fn(&str) -> bool,
    /// The validation message for a value that `is_valid` rejects.
    pub problem: &'static str,
}

/// Behaviour that only some sources have. A source lists what it has, followed by `..Capabilities::NONE`.
pub struct Capabilities {
    /// Webhooks only signal a change, and events are derived by comparing snapshots of the ticket. One event can
    /// therefore combine Beckon's write with a user's edit.
    pub uses_snapshots: bool,
    /// Work is started from, and reported in, agent sessions.
    pub has_agent_sessions: bool,
    /// A webhook that arrives long after its event is a redelivery, and is dated by the event's time.
    pub redelivers_webhooks: bool,
    /// Events can also arrive without a connection, from an event bus of the AWS stack.
    pub receives_without_connection: bool,
    /// A field that is marked as missing holds part of its value, which is enough for a filter to match.
    pub has_partial_ticket_fields: bool,
    /// The provider does not report membership, so an account is a member if it is linked to a `people` resource.
    pub uses_people_for_membership: bool,
    /// An event whose project is not linked to a workspace starts neither a workflow nor a playbook.
    pub requires_workspace: bool,
    /// A bot cannot be assigned, so `assignee: "@me"` also matches `mention_ids` and an option named like the handle.
    pub has_assignee_aliases: bool,
    /// A mention is plain `@login` text, as opposed to a reference to an account id.
    pub has_plain_text_mentions: bool,
    /// On a connection without a token, Beckon's account is unknown, as opposed to absent.
    pub may_have_account_without_token: bool,
    /// A label cannot contain whitespace.
    pub has_single_word_labels: bool,
    /// Every ticket has an issue type, so labels are never used for routing.
    pub always_has_issue_type: bool,
    /// A site is one organisation, so a project key means the same through every connection to that site.
    pub has_single_tenant_sites: bool,
    /// The prefix of the ids of custom fields.
    pub custom_field_prefix: Option<&'static str>,
    /// Builds the URL of a comment whose event has none.
    pub format_comment_url: Option<fn(ticket_url: &str, comment_id: &str) -> String>,
    /// Builds the git ref of the head of a pull request.
    pub format_pull_request_ref: Option<fn(number: &str) -> String>,
}

impl Capabilities {
    pub(super) const NONE: Self = Self {
        uses_snapshots: false,
        has_agent_sessions: false,
        redelivers_webhooks: false,
        receives_without_connection: false,
        has_partial_ticket_fields: false,
        uses_people_for_membership: false,
        requires_workspace: false,
        has_assignee_aliases: false,
        has_plain_text_mentions: false,
        may_have_account_without_token: false,
        has_single_word_labels: false,
        always_has_issue_type: false,
        has_single_tenant_sites: false,
        custom_field_prefix: None,
        format_comment_url: None,
        format_pull_request_ref: None,
    };
}
