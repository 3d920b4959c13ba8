//! Listing and releasing held events: those that were accepted while a pause, a cap or a budget blocked their rule.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::held_events::{HeldQuery, HeldSelection, ReleaseResult};
use beckon_domain::Time;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::delivery::Delivery;
use beckon_domain::delivery::held::{HeldEvent, Reevaluation};
use beckon_domain::util::validation::require_identifier_length;

use super::held_reader::{HeldEventReader, select_index};
use crate::caller::Caller;
use crate::deliveries::DeliveryStore;
use crate::ingress::backpressure;
use crate::outbox::{EffectKind, ReevaluationRequest};
use crate::queue::QueueSender;
use crate::storage::pagination::QueryPlan;
use crate::storage::{Db, Partition, Record, Txn, decode, keys};
use crate::{Error, Result};

/// The maximum number of holds that one call releases, unless a single event has more.
const MAX_HOLDS_PER_CALL: usize = 1000;
const MAX_HOLDS_PER_COMMIT: usize = 40;
/// The delay before the released part of an event's holds is replayed, in case the call fails before it has released
/// the rest.
const PARTIAL_REPLAY_DELAY: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ReleaseAction {
    Replay,
    Discard,
}

pub struct HeldEventService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) deliveries: Arc<DeliveryStore>,
}

impl HeldEventService {
    pub async fn list_held_events(&self, query: HeldQuery) -> Result<Page<HeldEvent>> {
        let HeldQuery { rule, connection, limit, cursor } = query;
        require_identifier_length("connection", connection.as_deref())?;
        let plan = match &connection {
            Some(connection) => QueryPlan::from_partition(keys::held_partition(connection)),
            None => {
                let (index, value) = select_index(rule.as_deref());
                QueryPlan::from_partition(Partition::Held).with_filter(index, Some(value))
            }
        };
        let query = ListQuery { limit, cursor, rule, ..ListQuery::default() };
        let filter = |held: HeldEvent| query.rule.as_ref().is_none_or(|rule| *rule == held.rule).then_some(held);
        self.db.read_page(&plan, &query, filter).await
    }

    pub async fn discard_held_events(&self, caller: &Caller, selection: HeldSelection) -> Result<ReleaseResult> {
        self.discard_received_until(caller, selection, None).await
    }

    /// Discards the events that `rule` held before it was deleted at `deleted_at`. Returns whether more remain.
    pub(crate) async fn discard_deleted_rule_holds(&self, rule: &str, deleted_at: Time) -> Result<bool> {
        let selection = HeldSelection { rule: Some(rule.to_owned()), ..HeldSelection::default() };
        Ok(self.discard_received_until(&Caller::system(), selection, Some(deleted_at)).await?.more)
    }

    /// Sends stored deliveries to the matcher for re-evaluation.
    pub(crate) async fn enqueue_reevaluations(&self, requests: &[ReevaluationRequest]) -> Result<()> {
        let delivery_keys = requests.iter().map(|request| keys::delivery_key(&request.delivery_id)).collect();
        let items = self.db.store().get(delivery_keys).await?;
        let mut deliveries = Vec::new();
        for (item, request) in items.into_iter().zip(requests) {
            let item = item.ok_or_else(|| Error::not_found("delivery", &request.delivery_id))?;
            deliveries.push(prepare_reevaluation(decode(&item)?, request.reevaluation.clone()));
        }
        Ok(self.queue.send_deliveries(&deliveries).await?)
    }

    async fn discard_received_until(
        &self,
        caller: &Caller,
        selection: HeldSelection,
        until: Option<Time>,
    ) -> Result<ReleaseResult> {
        let mut reader = HeldEventReader::open(&self.db, &self.deliveries, selection).await?;
        let mut selected = Vec::new();
        let mut has_more = false;
        while !has_more && let Some(mut page) = reader.read_page().await? {
            page.retain(|held| until.is_none_or(|until| held.received_at <= until));
            for event_holds in group_by_event(&page) {
                has_more = exceeds_call_limit(selected.len(), event_holds);
                if has_more {
                    break;
                }
                selected.extend_from_slice(event_holds);
            }
        }
        let discarded = release_holds(&self.db, caller, &selected, ReleaseAction::Discard).await?;
        Ok(ReleaseResult { count: discarded.len(), more: has_more, ..ReleaseResult::default() })
    }
}

pub fn group_by_event(holds: &[HeldEvent]) -> impl Iterator<Item = &[HeldEvent]> {
    holds.chunk_by(|first, second| first.delivery == second.delivery)
}

/// Whether a call that has selected `selected_count` holds must leave `event_holds` to the next call.
pub fn exceeds_call_limit(selected_count: usize, event_holds: &[HeldEvent]) -> bool {
    selected_count > 0 && selected_count + event_holds.len() > MAX_HOLDS_PER_CALL
}

/// Converts a stored delivery to the message that has the matcher re-evaluate it.
pub fn prepare_reevaluation(delivery: Delivery, reevaluation: Reevaluation) -> Delivery {
    // A lookup that failed is made again.
    let lookup = delivery.lookup.filter(|lookup| lookup.error.is_none());
    Delivery { reevaluation: Some(reevaluation), lookup, ..delivery }
}

/// Deletes `holds`, and for a replay sends their events to the matcher. Returns those that still existed.
pub async fn release_holds(
    db: &Db,
    caller: &Caller,
    holds: &[HeldEvent],
    action: ReleaseAction,
) -> Result<Vec<HeldEvent>> {
    let mut released = Vec::new();
    for batch in split_into_batches(holds) {
        released.extend(release_batch(db, caller, batch, action).await?);
    }
    for connection in holds.iter().map(|held| &held.connection).collect::<BTreeSet<_>>() {
        backpressure::refresh_backlog(db, connection, None).await?;
    }
    Ok(released)
}

/// Splits between events, into batches that fit in one commit. An event with more holds than that is a batch by itself.
fn split_into_batches(mut remaining: &[HeldEvent]) -> Vec<&[HeldEvent]> {
    let mut batches = Vec::new();
    while !remaining.is_empty() {
        let mut length = 0;
        for event_holds in group_by_event(remaining) {
            if length > 0 && length + event_holds.len() > MAX_HOLDS_PER_COMMIT {
                break;
            }
            length += event_holds.len();
        }
        batches.extend(remaining.split_off(..length));
    }
    batches
}

/// One event's holds can take several commits. The last one replays them all, so that the event's rules are evaluated
/// together. Each earlier one schedules a replay under the same id, which has no effect if the last one has run.
async fn release_batch(db: &Db, caller: &Caller, batch: &[HeldEvent], action: ReleaseAction) -> Result<Vec<HeldEvent>> {
    let chunk_count = batch.len().div_ceil(MAX_HOLDS_PER_COMMIT);
    let shared_id = (chunk_count > 1).then(|| db.new_id());
    let mut released = Vec::new();
    for (index, chunk) in batch.chunks(MAX_HOLDS_PER_COMMIT).enumerate() {
        let delay = if index + 1 == chunk_count { Duration::ZERO } else { PARTIAL_REPLAY_DELAY };
        released = db
            .transact(async |txn| {
                let mut all_released = released.clone();
                all_released.extend(delete_holds(txn, caller, chunk, action).await?);
                if action == ReleaseAction::Replay && !all_released.is_empty() {
                    let requests = build_replay_requests(db, &all_released, shared_id.as_deref());
                    txn.add_effect(EffectKind::Resubmit(requests), delay);
                }
                Ok(all_released)
            })
            .await?;
    }
    Ok(released)
}

/// Deletes those of `holds` that still exist, with one audit log entry, and returns them.
async fn delete_holds(
    txn: &mut Txn<'_>,
    caller: &Caller,
    holds: &[HeldEvent],
    action: ReleaseAction,
) -> Result<Vec<HeldEvent>> {
    txn.prefetch(holds.iter().map(HeldEvent::key).collect()).await?;
    let mut deleted = Vec::new();
    for held in holds {
        if txn.get::<HeldEvent>(held.key()).await?.is_some() {
            txn.delete(held.key());
            deleted.push(held.clone());
        }
    }
    if !deleted.is_empty() {
        let rules: BTreeSet<_> = deleted.iter().map(|held| held.rule.as_str()).collect();
        let detail = format!("{} for {}", deleted.len(), Vec::from_iter(rules).join(", "));
        txn.append_audit_entry(AuditEntry::new(&caller.name, action.into(), "held").with_detail(&detail));
    }
    Ok(deleted)
}

/// One request for each event in `holds`. Each gets a new re-evaluation id unless `shared_id` is set.
fn build_replay_requests(db: &Db, holds: &[HeldEvent], shared_id: Option<&str>) -> Vec<ReevaluationRequest> {
    let build_request = |event_holds: &[HeldEvent]| ReevaluationRequest {
        delivery_id: event_holds[0].delivery.clone(),
        reevaluation: Reevaluation {
            id: shared_id.map_or_else(|| db.new_id(), str::to_owned),
            rules: event_holds.iter().map(|held| held.rule.clone()).collect(),
            replayed: true,
        },
    };
    group_by_event(holds).map(build_request).collect()
}
