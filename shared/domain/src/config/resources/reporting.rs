//! Notification settings: the targets that each kind of report is sent to.

use email_address::{EmailAddress, Options};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ResourceKind;
use crate::config::Config;
use crate::providers::{Connection, Provider};
use crate::util::config_values::deserialize_one_or_many;
use crate::util::string_enum::impl_string_enum;
use crate::util::validation::{ValidationError, require, require_max_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReportKind {
    /// A rule matched an event.
    Acknowledged,
    Started,
    NeedsYou,
    Halted,
    /// A run has published its change. It goes to those targets of `done` that receive a message.
    InReview,
    Done,
    /// A rule paused itself, or has a warning.
    Alert,
    /// An output that an agent proposed.
    Output,
    /// A later step started. This only changes the ticket's status.
    Step,
}

impl_string_enum!(ReportKind);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ReportTarget {
    Nowhere,
    /// A comment on the ticket, or for a chat request, a reply in its thread.
    Comment,
    /// An account's id or login, or `reporter`.
    Assign(String),
    Label(String),
    /// A text field. Without a `value` it gets the report's headline.
    Field {
        id: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        value: Option<String>,
    },
    /// An emoji, on the comment that fired the rule.
    Reaction(String),
    Email(String),
    /// The name of a webhook connection.
    Webhook(String),
    Status(String),
    /// A post in a chat's channel.
    Channel {
        connection: String,
        id: String,
        /// The id of the message to reply under. On Slack that is its `ts`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        thread: Option<String>,
    },
    /// A direct message to the account `id`, or to the requester if `id` is omitted.
    Dm {
        connection: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<String>,
    },
}

impl ReportTarget {
    pub fn is_on_ticket(&self) -> bool {
        !matches!(self, Self::Nowhere | Self::Email(_) | Self::Webhook(_) | Self::Channel { .. } | Self::Dm { .. })
    }

    pub fn writes_text(&self) -> bool {
        matches!(self, Self::Comment | Self::Email(_) | Self::Channel { .. } | Self::Dm { .. })
    }

    /// The name of the connection that the target references.
    pub fn connection(&self) -> Option<&String> {
        match self {
            Self::Webhook(connection) | Self::Channel { connection, .. } | Self::Dm { connection, .. } => {
                Some(connection)
            }
            _ => None,
        }
    }

    fn validate(&self, config: &Config) -> Result<(), ValidationError> {
        let require_word = |field: &str, text: &str, problem: &str| {
            require((1..=255).contains(&text.len()) && !text.contains(char::is_whitespace), field, problem)
        };
        let require_chat = |name: &str| {
            let connection = &config.find::<Connection>("connection", name)?.spec;
            require(
                connection.kind.is_chat() && connection.token.is_some(),
                "connection",
                format!("`{name}` is not a chat connection with a `token`"),
            )
        };
        match self {
            Self::Nowhere | Self::Comment => Ok(()),
            Self::Assign(account) => require_word("assign", account, "give an account's id or login, or `reporter`"),
            Self::Label(label) => {
                let mut sources = config.connections.values().filter_map(|saved| saved.spec.kind.source());
                if sources.any(|source| source.has_tickets() && !source.capabilities().has_single_word_labels) {
                    require((1..=255).contains(&label.trim().len()), "label", "give a label's name")
                } else {
                    require_word("label", label, "a Jira label is one word")
                }
            }
            Self::Field { id, value } => {
                require_word("field.id", id, "give the field's id, such as customfield_10050")?;
                require_max_bytes(255, "field.value", value.as_deref())
            }
            Self::Reaction(emoji) => {
                require(emoji.chars().count() <= 2 && !emoji.is_ascii(), "reaction", "give one emoji, such as ✅")
            }
            Self::Email(address) => {
                require(is_email_address(address), "email", "give one address, such as team@acme.example")?;
                require(config.settings.email_from.is_some(), "email", "set `email_from` in the settings first")
            }
            Self::Webhook(name) => {
                let kind = config.find::<Connection>("webhook", name)?.spec.kind;
                require(kind == Provider::Webhook, "webhook", format!("`{name}` is a {kind} connection, not a webhook"))
            }
            Self::Channel { connection, id, thread } => {
                if let Some(thread) = thread {
                    require_word("channel.thread", thread, "give the id of the thread's first message")?;
                }
                require_chat(connection)?;
                require_word("channel.id", id, "give the channel's id")
            }
            Self::Dm { connection, id } => {
                require_chat(connection)?;
                id.as_ref().map_or(Ok(()), |id| require_word("dm.id", id, "give the account's id"))
            }
            Self::Status(name) => require((1..=255).contains(&name.trim().len()), "status", "give a status's name"),
        }
    }
}

/// One bare ASCII address: no display name, quoted local part or domain literal.
pub(super) fn is_email_address(text: &str) -> bool {
    let options = Options::default().without_display_text().without_domain_literal();
    text.len() <= 254
        && text.is_ascii()
        && !text.contains('"')
        && EmailAddress::parse_with_options(text, options).is_ok()
}

type ReportTargets = Option<Vec<ReportTarget>>;

/// Notification targets by report kind. An omitted kind is inherited from the workspace, then the settings, then the
/// default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reporting {
    #[serde(deserialize_with = "deserialize_one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ReportTarget>>)]
    pub acknowledged: ReportTargets,
    #[serde(deserialize_with = "deserialize_one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ReportTarget>>)]
    pub started: ReportTargets,
    #[serde(deserialize_with = "deserialize_one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ReportTarget>>)]
    pub needs_you: ReportTargets,
    #[serde(deserialize_with = "deserialize_one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ReportTarget>>)]
    pub halted: ReportTargets,
    #[serde(deserialize_with = "deserialize_one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ReportTarget>>)]
    pub done: ReportTargets,
    /// If omitted, the targets of `halted` that do not need a ticket.
    #[serde(deserialize_with = "deserialize_one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ReportTarget>>)]
    pub alert: ReportTargets,
}

impl Reporting {
    pub fn get_targets(&self, kind: ReportKind) -> Option<&[ReportTarget]> {
        match kind {
            ReportKind::Acknowledged => self.acknowledged.as_deref(),
            ReportKind::Started => self.started.as_deref(),
            ReportKind::NeedsYou => self.needs_you.as_deref(),
            ReportKind::Halted => self.halted.as_deref(),
            ReportKind::Done => self.done.as_deref(),
            ReportKind::Alert => self.alert.as_deref().or(self.halted.as_deref()),
            ReportKind::Step | ReportKind::Output | ReportKind::InReview => None,
        }
    }

    pub fn list_targets(&self) -> impl Iterator<Item = &ReportTarget> {
        ReportKind::ALL.iter().filter_map(|kind| self.get_targets(*kind)).flatten()
    }

    pub fn validate(&self, config: &Config) -> Result<(), ValidationError> {
        for (kind, targets) in ReportKind::ALL.iter().filter_map(|kind| Some((kind, self.get_targets(*kind)?))) {
            require(
                targets.len() <= 10,
                format!("reporting.{kind}"),
                format!("has {} targets; list at most 10 targets", targets.len()),
            )?;
            for (index, target) in targets.iter().enumerate() {
                let field = format!("reporting.{kind}[{index}]");
                require(!targets[..index].contains(target), &field, "is listed twice")?;
                target.validate(config).map_err(|error| error.with_parent(&field))?;
            }
        }
        Ok(())
    }

    pub fn list_references(&self) -> impl Iterator<Item = (ResourceKind, &str)> {
        self.list_targets().filter_map(|target| Some((ResourceKind::Connections, target.connection()?.as_str())))
    }
}
