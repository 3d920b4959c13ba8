//! What a filter reads: the event, and the connection that it arrived through.

use std::cell::OnceCell;
use std::sync::LazyLock;

use crate::event::Event;
use crate::event::payload::{get_path_root, get_payload};
use crate::providers::{EventKind, Source};
use crate::ticket::{Named, Ticket};
use crate::trigger::TriggerBody;
use crate::util::json::RawJson;

static EMPTY_TICKET: LazyLock<Ticket> = LazyLock::new(Ticket::default);

/// The connection that an event arrived through, and how Beckon is addressed on it.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionContext<'a> {
    pub source: Source,
    pub name: &'a str,
    /// The settings' `handle`.
    pub handle: &'a str,
    /// Additional accounts whose mention addresses Beckon.
    pub mention_ids: &'a [String],
    pub bot_identity: BotIdentity<'a>,
}

/// Beckon's account on a connection.
#[derive(Clone, Copy, Debug)]
pub enum BotIdentity<'a> {
    Account(&'a Named),
    /// The connection uses a person's account, or none.
    Absent,
    /// The provider has not reported the account yet.
    Unknown,
}

/// One event, as the filters of one trigger see it.
pub struct FilterInput<'a> {
    pub trigger: &'a TriggerBody,
    pub event: &'a Event,
    /// Empty if the event has no ticket.
    pub ticket: &'a Ticket,
    pub connection: ConnectionContext<'a>,
    /// The kind that the trigger listens to and the event counts as. `None` if there is none.
    pub matched_kind: Option<EventKind>,
    // Each lookup scans the payload, so these are read at most once, and only by a filter that is set.
    path_root: OnceCell<RawJson<'a>>,
    old_record: OnceCell<RawJson<'a>>,
}

impl<'a> FilterInput<'a> {
    pub fn new(trigger: &'a TriggerBody, event: &'a Event, connection: ConnectionContext<'a>) -> Self {
        let matched_kind = match event.kind {
            kind if trigger.listens_to(kind) => Some(kind),
            EventKind::IssueAssigned if trigger.listens_to(EventKind::IssueUpdated) => Some(EventKind::IssueUpdated),
            EventKind::PrMerged if trigger.listens_to(EventKind::PrClosed) => Some(EventKind::PrClosed),
            _ => None,
        };
        Self {
            trigger,
            event,
            ticket: event.ticket.as_ref().unwrap_or_else(|| &EMPTY_TICKET),
            connection,
            matched_kind,
            path_root: OnceCell::new(),
            old_record: OnceCell::new(),
        }
    }

    /// Whether the event counts as one of `kinds`. A filter that narrows some kinds matches every other kind.
    pub fn counts_as(&self, kinds: &[EventKind]) -> bool {
        self.matched_kind.is_some_and(|kind| kinds.contains(&kind))
    }

    /// The comment, or for an event without one, the ticket's description.
    pub fn get_text(&self) -> &'a str {
        self.event.comment.as_ref().map_or(&self.ticket.description, |comment| &comment.body)
    }

    pub fn get_payload_field(&self, name: &str) -> RawJson<'a> {
        get_payload(self.event).get_field(name)
    }

    /// The value that the trigger's paths are relative to.
    pub fn get_path_root(&self) -> RawJson<'a> {
        *self.path_root.get_or_init(|| get_path_root(self.event))
    }

    pub fn get_old_record(&self) -> RawJson<'a> {
        *self.old_record.get_or_init(|| self.get_payload_field("old_record"))
    }
}
