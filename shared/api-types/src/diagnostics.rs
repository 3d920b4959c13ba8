//! Explaining why rules did or did not fire, diagnosing the configuration, and auditing deliveries.

use std::collections::BTreeMap;

use beckon_domain::Time;
use beckon_domain::authoring::explanation::RuleExplanation;
pub use beckon_domain::authoring::lint::Diagnostic;
use beckon_domain::delivery::DeliveryState;
use beckon_domain::delivery::disposition::DeliveryDisposition;
use beckon_domain::providers::EventKind;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::connections::ConnectionStatus;
use crate::pull_requests::PullRequestView;

#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    /// A ticket's URL or key, or a delivery id.
    pub about: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TicketExplanation {
    /// The latest 20 events, oldest first. Empty if none was received within the retention of deliveries.
    pub events: Vec<DeliveryExplanation>,
    /// Whether there are earlier events.
    pub more: bool,
    /// The latest pull requests that Beckon opened for the ticket, newest first.
    #[serde(default)]
    pub pull_requests: Vec<PullRequestView>,
    /// The connections that received the ticket's events, or could have.
    pub connections: BTreeMap<String, ConnectionStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeliveryExplanation {
    pub delivery: String,
    pub received_at: Time,
    pub connection: String,
    pub state: DeliveryState,
    pub event: Option<EventKind>,
    pub ticket: Option<String>,
    pub actor: Option<String>,
    /// Why no rule was evaluated.
    pub note: Option<String>,
    /// The result for each rule on the event's source, using the rule's revision at that time.
    #[serde(rename = "verdicts")]
    pub explanations: Vec<RuleExplanation>,
    /// How many unmatched rules are omitted. Rules for other projects are omitted first.
    pub unlisted: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeliveryAuditRequest {
    /// Up to 1,000 delivery ids from webhook responses. Defaults to all retained deliveries, one page at a time.
    pub deliveries: Option<Vec<String>>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct DeliveryAudit {
    pub counts: BTreeMap<DeliveryDisposition, u64>,
    /// The inconsistencies that were found, by delivery id.
    #[serde(rename = "faults")]
    pub errors: BTreeMap<String, String>,
    /// How many ids are older than the retention of deliveries.
    pub expired: u64,
    /// Null on the last page.
    pub next: Option<String>,
}

impl DeliveryAudit {
    pub fn add_count(&mut self, disposition: DeliveryDisposition, count: u64) {
        *self.counts.entry(disposition).or_default() += count;
    }
}
