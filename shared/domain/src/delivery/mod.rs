//! Deliveries: received events, the outcome of each rule for them, and their deduplication.

mod claim;
pub mod daily_starts;
pub mod disposition;
pub mod held;
mod lookup;
pub mod outcome;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::claim::{Claim, DedupDiscriminator, RecordedOutcome};
use self::held::Reevaluation;
use self::outcome::Outcome;
use crate::Time;
use crate::event::Event;
use crate::id::DeliveryId;
use crate::providers::Source;
use crate::util::string_enum::impl_string_enum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryState {
    /// Waiting for the matcher or for a lookup.
    Pending,
    /// At least one rule started work.
    Matched,
    /// Rules matched, and each was skipped.
    Skipped,
    Unmatched,
    /// A kind of event that no trigger offers.
    Ignored,
    /// Correctly signed, but could not be parsed. The body is stored.
    Unreadable,
}

impl_string_enum!(DeliveryState);

/// One normalised event. It is the message on the events queue and, after matching, a row of the delivery log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub id: DeliveryId,
    pub source: Source,
    pub connection: String,
    pub received_at: Time,
    /// The provider's own name for the event.
    pub provider_event: String,
    pub state: DeliveryState,
    #[serde(default)]
    pub event: Option<Event>,
    /// Why the body was unreadable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Whether `/v1/deliveries/{id}/payload` holds an unreadable body, or the original of an event that is truncated
    /// here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_payload: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lookup: Option<Lookup>,
    /// The event was found by polling, so its age is measured from the provider's timestamp.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub polled: bool,
    /// The outcome of each matching rule.
    #[serde(default)]
    pub outcomes: Vec<Outcome>,
    /// `outcomes` lists only the first rules, because the rest would not fit in the record. `beckon why` shows all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_outcomes: bool,
    /// Set only on the queue message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "again")]
    pub reevaluation: Option<Reevaluation>,
    /// Set only on the queue message: its position among the events that a nearly full endpoint has accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "admitted")]
    pub sequence_number: Option<u64>,
}

impl Delivery {
    pub fn new(id: DeliveryId, source: Source, connection: &str, received_at: Time, event: Option<Event>) -> Self {
        Self {
            id,
            source,
            connection: connection.to_owned(),
            received_at,
            provider_event: String::new(),
            state: DeliveryState::Pending,
            event,
            problem: None,
            has_payload: false,
            lookup: None,
            polled: false,
            outcomes: Vec::new(),
            has_more_outcomes: false,
            reevaluation: None,
            sequence_number: None,
        }
    }

    pub fn is_replay(&self) -> bool {
        self.reevaluation.as_ref().is_some_and(|reevaluation| reevaluation.replayed)
    }

    /// The delivery log's row for this delivery in `state`.
    pub fn to_stored_record(&self, state: DeliveryState) -> Self {
        let mut row = Self { state, reevaluation: None, sequence_number: None, ..self.clone() };
        if let Some(event) = row.event.as_mut().filter(|_| self.has_payload) {
            event.payload = None;
        }
        row
    }

    /// Keeps as many of `outcomes` as fit in one record beside the largest event.
    pub fn with_outcomes(self, mut outcomes: Vec<Outcome>) -> Self {
        const MAX_OUTCOME_BYTES: usize = 160 * 1024;
        let fitting_count = count_within(MAX_OUTCOME_BYTES, outcomes.iter().map(Outcome::estimate_stored_bytes));
        let has_more_outcomes = fitting_count < outcomes.len();
        outcomes.truncate(fitting_count);
        Self { outcomes, has_more_outcomes, ..self }
    }

    /// The connection whose pause would hold this event. Beckon's own events have none.
    pub fn get_pausable_connection(&self) -> Option<&str> {
        get_pausable_connection(self.source, &self.connection)
    }
}

fn get_pausable_connection(source: Source, connection: &str) -> Option<&str> {
    (source != Source::Beckon).then_some(connection)
}

/// How many leading `sizes` add up to at most `max_bytes`.
fn count_within(max_bytes: usize, sizes: impl Iterator<Item = usize>) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|total| *total <= max_bytes).count()
}

/// A lookup of the fields that the event lacked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Lookup {
    pub error: Option<String>,
    /// Set when the first attempt failed with a retryable error and a rule requires the missing fields.
    pub retry_at: Option<Time>,
}
