//! The normalised event: one change at a provider, in a provider-independent form.

pub mod payload;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::payload::{MAX_STORED_PAYLOAD_BYTES, Payload};
use crate::Time;
use crate::id::{JobId, TicketId};
use crate::providers::{EventKind, Source, TrustLevel};
use crate::states::JobState;
use crate::ticket::{Named, Ticket};
use crate::util::string_enum::impl_string_enum;
use crate::util::text;

/// In [`Event::changed`], a custom field whose id the provider did not give.
pub const UNNAMED_FIELD: &str = "custom";
const MAX_STORED_COMMENT_BYTES: usize = 32 * 1024;

/// The actor's relation to the provider's organisation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Membership {
    #[default]
    Member,
    Bot,
    /// A portal customer, a guest or the public.
    Outsider,
    /// Only a lookup at the provider can distinguish a member from an outsider.
    Unknown,
}

impl_string_enum!(Membership);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Actor {
    pub account: Named,
    #[serde(rename = "standing")]
    pub membership: Membership,
    /// On a code host, the lowest trust level that the actor is known to have. A lookup may raise it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "rank")]
    pub trust_level: Option<TrustLevel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewVerdict {
    Approved,
    ChangesRequested,
    Commented,
}

impl_string_enum!(ReviewVerdict);

/// The role or group that alone may read a comment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Restriction {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Comment {
    pub id: String,
    pub body: String,
    pub edited: bool,
    /// Accounts selected with the provider's mention feature, outside code and quotes.
    pub mentions: Vec<String>,
    /// Names typed after an `@`, outside code, quotes and e-mail addresses.
    pub handles: Vec<String>,
    /// Hidden from a service desk's customers.
    pub internal: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restriction: Option<Restriction>,
    /// The provider's id of the thread that a reply is posted in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// It is in a review thread of a pull request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resolvable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// The location of a chat message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ChatContext {
    pub source: Source,
    /// The team or tenant.
    pub site: String,
    pub channel: String,
    /// The thread that a reply is posted in.
    pub thread: Option<String>,
    /// The message mentions Beckon, or is a direct message.
    pub addressed: bool,
    /// An answer in this conversation must also mention Beckon, so a mention alone does not start a new request.
    pub always_addressed: bool,
    /// The provider's API base URL for this conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_url: Option<String>,
}

/// A job that has reached a terminal state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CompletedJob {
    #[schema(value_type = u64)]
    pub id: JobId,
    pub workflow: String,
    pub agent: String,
    pub state: JobState,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The deduplication key within the event's subject. It is derived from signed content, so all duplicates share it.
    pub key: String,
    pub kind: EventKind,
    /// The provider's timestamp.
    pub at: Option<Time>,
    pub actor: Actor,
    /// The same event before [`Event::truncate_text`], for filters to read. Only the matcher sets it, and it is never
    /// stored.
    #[serde(skip)]
    pub untruncated: Option<std::sync::Arc<Event>>,
    pub ticket: Option<Ticket>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<Comment>,
    /// The ids of the fields that an update changed, in lower case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels_added: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<CompletedJob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatContext>,
    /// The JSON body that an application sent. A body over 32 KiB is only in the delivery's payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
    /// When the change began. Set when `key` identifies only a kind of change, which can recur. The change lasted until
    /// `at`, because a provider's history can merge several edits into one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "began")]
    pub began_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<ReviewVerdict>,
    /// The provider has not yet been asked whether all other checks have passed too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
    /// The ticket that a pull request references, or an empty list. Absent until it has been looked up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub linked: Option<Vec<Ticket>>,
    /// The agent session that the event came through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

const REVIEW_KEY_PREFIX: &str = "review/";

/// The [`Event::key`] that a pull request review shares with its inline comments.
pub fn format_review_key(review_id: &str) -> String {
    format!("{REVIEW_KEY_PREFIX}{review_id}")
}

impl Event {
    /// The partition of the event's claim: its chat thread, its ticket, or else its own key.
    pub fn get_subject(&self) -> String {
        match (&self.chat, &self.ticket) {
            (Some(ChatContext { source, site, channel, thread, .. }), _) => {
                format!("{source}/{site}/{channel}/{}", thread.as_deref().unwrap_or_default())
            }
            (None, Some(ticket)) => ticket.identity().into(),
            (None, None) => self.key.clone(),
        }
    }

    /// [`Event::get_subject`] as a ticket id, for an event that is about a ticket.
    pub fn get_ticket_id(&self) -> TicketId {
        TicketId::new(self.get_subject())
    }

    /// The id of the review that the event belongs to, if its key is from [`format_review_key`].
    pub fn get_review_id(&self) -> Option<&str> {
        self.key.strip_prefix(REVIEW_KEY_PREFIX)
    }

    pub fn has_changed_field(&self, field: &str) -> bool {
        self.changed.iter().any(|changed| changed == field)
    }

    /// Whether the event has effects regardless of the rules, such as cancelling, unblocking or blocking work.
    pub fn affects_active_work(&self) -> bool {
        self.has_changed_field("status")
            || self.has_changed_field("link")
            || self.session.is_some()
            || self.kind == EventKind::Signal
    }

    /// Whether the event is about a pull request or a branch, and so may concern a pull request that Beckon owns.
    pub fn is_about_code(&self) -> bool {
        let has_code = |ticket: &Ticket| ticket.code.is_some() || ticket.is_missing(crate::ticket::Field::Code);
        self.ticket.as_ref().is_some_and(|ticket| ticket.source.is_code_host() && has_code(ticket))
    }

    /// Truncates the long texts to their stored size. Returns whether anything was truncated.
    pub fn truncate_text(&mut self) -> bool {
        let is_comment_truncated =
            self.comment.as_mut().is_some_and(|comment| text::truncate(&mut comment.body, MAX_STORED_COMMENT_BYTES));
        let is_ticket_truncated = self.ticket.as_mut().is_some_and(Ticket::truncate_text);
        let is_oversized = |payload: &mut Payload| payload.as_raw().as_json_text().len() > MAX_STORED_PAYLOAD_BYTES;
        let is_payload_removed = self.payload.take_if(is_oversized).is_some();
        for linked_ticket in self.linked.iter_mut().flatten() {
            linked_ticket.truncate_text();
        }
        is_comment_truncated || is_ticket_truncated || is_payload_removed
    }

    /// Sets [`Event::untruncated`] to this event with the texts of `original`.
    pub fn attach_untruncated_text(&mut self, original: Event) {
        let mut untruncated = self.clone();
        if let Some((ticket, original_ticket)) = untruncated.ticket.as_mut().zip(original.ticket) {
            ticket.restore_text(&original_ticket);
        }
        if let Some((comment, original_comment)) = untruncated.comment.as_mut().zip(original.comment) {
            comment.body = original_comment.body;
        }
        self.untruncated = Some(untruncated.into());
    }

    /// The stored bytes of names, labels and ids, which cannot be truncated without changing which rules match.
    pub fn count_identifier_bytes(&self) -> usize {
        let mut accounts_and_fields = vec![&self.actor.account];
        let mut identifiers: Vec<&String> = self.changed.iter().chain(&self.labels_added).collect();
        if let Some(ticket) = &self.ticket {
            let fields = [&ticket.project, &ticket.issue_type, &ticket.status, &ticket.assignee];
            accounts_and_fields.extend(fields.into_iter().flatten());
            identifiers.extend(ticket.blockers.iter().flat_map(|link| [&link.id, &link.key]).chain(&ticket.labels));
            identifiers.extend(ticket.components.iter().chain(&ticket.priority));
        }
        if let Some(comment) = &self.comment {
            identifiers.extend(comment.mentions.iter().chain(&comment.handles));
            identifiers
                .extend(comment.restriction.iter().flat_map(|restriction| [&restriction.kind, &restriction.value]));
        }
        for named in accounts_and_fields {
            identifiers.extend([&named.id, &named.name].into_iter().chain(&named.aliases));
        }
        identifiers.into_iter().map(|identifier| text::stored_len(identifier) + 3).sum()
    }
}
