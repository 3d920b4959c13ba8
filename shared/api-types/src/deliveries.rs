//! Deliveries, their events, and the response to a webhook.

use beckon_domain::Time;
use beckon_domain::delivery::outcome::Outcome;
use beckon_domain::delivery::{Delivery, DeliveryState, Lookup};
use beckon_domain::event::payload::Payload;
use beckon_domain::event::{Actor, ChatContext, Comment, CompletedJob, Event, ReviewVerdict};
use beckon_domain::providers::{EventKind, Source};
use beckon_domain::ticket::Ticket;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AcceptedDeliveries {
    /// One delivery id for each event in the body.
    pub deliveries: Vec<String>,
    /// The challenge of Slack's URL verification request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
}

/// One received event, and the result of matching it against the rules.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryView {
    /// Sorts by arrival time.
    pub id: String,
    pub source: Source,
    pub connection: String,
    pub received_at: Time,
    /// The provider's name for the event type.
    pub provider_event: String,
    pub state: DeliveryState,
    #[serde(default)]
    pub event: Option<EventView>,
    /// Why the body could not be parsed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Whether `/v1/deliveries/{id}/payload` has the unreadable body, or the full event if it is truncated here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_payload: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lookup: Option<Lookup>,
    /// Whether Beckon found the event by polling. Its age is then determined by the provider's timestamp.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub polled: bool,
    /// The outcome of each matching rule.
    #[serde(default)]
    pub outcomes: Vec<Outcome>,
    /// Whether `outcomes` is truncated to the size limit of a record. `/v1/why` lists all outcomes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_outcomes: bool,
}

impl From<Delivery> for DeliveryView {
    fn from(delivery: Delivery) -> Self {
        Self {
            id: delivery.id.into(),
            source: delivery.source,
            connection: delivery.connection,
            received_at: delivery.received_at,
            provider_event: delivery.provider_event,
            state: delivery.state,
            event: delivery.event.map(EventView::from),
            problem: delivery.problem,
            has_payload: delivery.has_payload,
            lookup: delivery.lookup,
            polled: delivery.polled,
            outcomes: delivery.outcomes,
            has_more_outcomes: delivery.has_more_outcomes,
        }
    }
}

/// An event, normalized to the form that all sources share.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct EventView {
    /// The deduplication key among the events of one subject. It is derived from signed content.
    pub key: String,
    pub kind: EventKind,
    /// The provider's timestamp.
    pub at: Option<Time>,
    pub actor: Actor,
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
    /// The JSON that an application sent. A payload over 32 KiB is only at `/v1/deliveries/{id}/payload`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub payload: Option<Payload>,
    /// Set if `key` identifies a kind of change that can recur: when this change began. It lasted until `at`, since a
    /// provider's history can merge several edits.
    #[serde(rename = "began", default, skip_serializing_if = "Option::is_none")]
    pub began_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<ReviewVerdict>,
    /// Whether Beckon has yet to ask the provider if all other checks have passed too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
    /// After a lookup: the ticket that a pull request refers to, or an empty list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub linked: Option<Vec<Ticket>>,
    /// The agent session that the event belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

impl From<Event> for EventView {
    fn from(event: Event) -> Self {
        Self {
            key: event.key,
            kind: event.kind,
            at: event.at,
            actor: event.actor,
            ticket: event.ticket,
            comment: event.comment,
            changed: event.changed,
            labels_added: event.labels_added,
            job: event.job,
            chat: event.chat,
            payload: event.payload,
            began_at: event.began_at,
            verdict: event.verdict,
            unconfirmed: event.unconfirmed,
            linked: event.linked,
            session: event.session,
        }
    }
}
