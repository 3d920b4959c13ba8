//! Deferred events: those held until an admin replays them, and those in a debounce window.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Delivery;
use super::outcome::{LogEntry, Outcome, Reason, TicketLink};
use crate::Time;
use crate::event::Event;
use crate::id::DeliveryId;
use crate::providers::{EventKind, Source};
use crate::util::time::days;
use crate::util::tuple_conversions::impl_tuple_conversions;

const HELD_EVENT_TTL: Duration = days(7);
/// The number of held events at which an endpoint rejects new ones.
pub const MAX_HELD_PER_ENDPOINT: u64 = 1000;
/// A debounce window that keeps being extended closes after this multiple of the rule's `debounce`.
const MAX_DEBOUNCE_FACTOR: u32 = 10;

/// An event that a rule would have started work for, held until an admin replays or discards it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldEvent {
    pub delivery: DeliveryId,
    pub rule: String,
    pub source: Source,
    pub connection: String,
    pub reason: Reason,
    pub message: String,
    pub event: EventKind,
    pub ticket: Option<TicketLink>,
    pub received_at: Time,
    pub expires_at: Time,
}

impl HeldEvent {
    pub fn new(delivery: &Delivery, event: &Event, entry: &LogEntry) -> Self {
        let Outcome { rule, reason, message, .. } = entry.detail.clone();
        Self {
            delivery: delivery.id.clone(),
            rule,
            source: delivery.source,
            connection: delivery.connection.clone(),
            reason,
            message,
            event: event.kind,
            ticket: entry.ticket.clone(),
            received_at: delivery.received_at,
            expires_at: delivery.received_at + HELD_EVENT_TTL,
        }
    }

    /// See [`Delivery::get_pausable_connection`].
    pub fn get_pausable_connection(&self) -> Option<&str> {
        super::get_pausable_connection(self.source, &self.connection)
    }
}

/// A repeated evaluation of a delivery. Its rules are evaluated together, as they were the first time, so that a run
/// which one rule starts does not make another rule skip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reevaluation {
    /// Sorts by time, which distinguishes this re-evaluation from a duplicate of an earlier one.
    pub id: String,
    pub rules: Vec<String>,
    /// An admin replayed the delivery. Otherwise its debounce window has closed.
    pub replayed: bool,
}

/// The events on one ticket that one rule's `debounce` is deferring.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DebounceWindow {
    pub subject: String,
    pub rule: String,
    /// The delivery that will fire.
    pub latest: DebouncedDelivery,
    pub began_at: Time,
    pub fires_at: Time,
}

/// Ordered by the provider's timestamp of the event, then by id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(Time, DeliveryId)", into = "(Time, DeliveryId)")]
pub struct DebouncedDelivery {
    pub occurred_at: Time,
    pub id: DeliveryId,
}

impl_tuple_conversions!(DebouncedDelivery { occurred_at: Time, id: DeliveryId });

impl DebounceWindow {
    pub fn add_delivery(&mut self, delivery_id: &DeliveryId, occurred_at: Time, debounce: Duration, now: Time) {
        let delivery = DebouncedDelivery { occurred_at, id: delivery_id.to_owned() };
        if delivery > self.latest {
            self.latest = delivery;
        }
        self.fires_at = Self::compute_fire_time(self.began_at, now, debounce);
    }

    /// When a window that opened at `began_at` closes, unless another event arrives after `last_event_at`.
    pub fn compute_fire_time(began_at: Time, last_event_at: Time, debounce: Duration) -> Time {
        (last_event_at + debounce).min(began_at + debounce * MAX_DEBOUNCE_FACTOR)
    }
}
