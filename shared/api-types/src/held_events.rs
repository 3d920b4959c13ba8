//! Listing, replaying and discarding held events.

use std::collections::BTreeSet;

use beckon_domain::Time;
use beckon_domain::delivery::held::HeldEvent;
use beckon_domain::delivery::outcome::{Reason, TicketLink};
use beckon_domain::providers::{EventKind, Source};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// An event for which one rule would have started work.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = HeldEvent)]
pub struct HeldEventView {
    pub delivery: String,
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

impl From<HeldEvent> for HeldEventView {
    fn from(held: HeldEvent) -> Self {
        Self {
            delivery: held.delivery.into(),
            rule: held.rule,
            source: held.source,
            connection: held.connection,
            reason: held.reason,
            message: held.message,
            event: held.event,
            ticket: held.ticket,
            received_at: held.received_at,
            expires_at: held.expires_at,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HeldQuery {
    pub rule: Option<String>,
    pub connection: Option<String>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// Selects the held events that match every field that is set. Selecting all of them requires `all`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HeldSelection {
    pub deliveries: Vec<String>,
    pub rule: Option<String>,
    pub connection: Option<String>,
    pub all: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ReleaseResult {
    /// How many were replayed or discarded. An event counts once for each rule that held it.
    pub count: usize,
    /// How many others wait for a lookup at the provider. They are held again if the lookup fails.
    pub awaiting_lookup: usize,
    /// How many remain held.
    pub still_held: usize,
    /// Up to 20 reasons why they remain held.
    pub refused: BTreeSet<String>,
    /// Whether the selection matches more events than one call handles.
    pub more: bool,
}
