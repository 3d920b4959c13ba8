//! `beckon audit`: determines each delivery's disposition, and checks it against the claims and the started work.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::diagnostics::{DeliveryAudit, DeliveryAuditRequest};
use beckon_domain::delivery::disposition::{DeliveryDisposition, describe_missing_event, is_claimed};
use beckon_domain::delivery::held::HeldEvent;
use beckon_domain::delivery::outcome::{Outcome, StartedWork};
use beckon_domain::delivery::{Claim, Delivery};
use beckon_domain::id::{is_delivery_id, parse_time_prefix};
use beckon_domain::util::validation::{require, require_identifier_length};

use crate::Result;
use crate::dead_letters::DeadLetterService;
use crate::deliveries::claims;
use crate::ports::{Item, Key, Queue, QueueSide, Range};
use crate::queue::QueueSender;
use crate::storage::records::DeadLetter;
use crate::storage::{Db, Partition, decode, keys};

const PAGE_SIZE: usize = 1000;
/// Work that is too large for one commit is written just after it, and must exist after this long.
const DEFERRED_WRITE_TIMEOUT: Duration = Duration::from_mins(10);
/// A lookup is retried for about 90 minutes, or for half a day if the provider keeps sending `Retry-After`.
const MAX_PENDING_AGE: Duration = Duration::from_hours(24);

pub struct DeliveryAuditService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) dead_letters: Arc<DeadLetterService>,
}

impl DeliveryAuditService {
    /// Audits the deliveries with the ids in `request`, or else one page of all retained deliveries.
    pub async fn audit_deliveries(&self, request: DeliveryAuditRequest) -> Result<DeliveryAudit> {
        require_identifier_length("cursor", request.cursor.as_deref())?;
        let mut audit = DeliveryAudit::default();
        for &disposition in DeliveryDisposition::ALL {
            audit.add_count(disposition, 0);
        }
        // Read before the records, since an event leaves the queue only after its record is written.
        let queue_depth = self.dead_letters.get_queue_depth(Queue::Events).await?;
        let deliveries = if let Some(ids) = request.deliveries {
            self.read_requested_deliveries(ids, queue_depth.pending, &mut audit).await?
        } else {
            if request.cursor.is_none() {
                audit.add_count(DeliveryDisposition::Pending, queue_depth.pending);
                audit.add_count(DeliveryDisposition::Dead, queue_depth.dead);
            }
            let range = Range { after: request.cursor, ..Range::new(Partition::Delivery, PAGE_SIZE) };
            let mut deliveries = self.db.range::<Delivery>(range).await?;
            audit.next = deliveries.get(PAGE_SIZE - 1).map(|last| last.id.to_string());
            deliveries.retain(|delivery| self.db.is_retained(delivery));
            deliveries
        };
        self.audit_stored_deliveries(&deliveries, &mut audit).await?;
        Ok(audit)
    }

    /// Returns the retained deliveries among `ids`, and adds the others to `audit`.
    async fn read_requested_deliveries(
        &self,
        ids: Vec<String>,
        queued_count: u64,
        audit: &mut DeliveryAudit,
    ) -> Result<Vec<Delivery>> {
        require(ids.len() <= PAGE_SIZE, "deliveries", "give at most 1,000 at a time")?;
        require(ids.iter().all(|id| is_delivery_id(id)), "deliveries", "an id is 32 hexadecimal digits")?;
        let items = self.db.store().get(ids.iter().map(|id| keys::delivery_key(id)).collect()).await?;
        let mut retained = Vec::new();
        let mut missing_ids = Vec::new();
        for (id, item) in ids.into_iter().zip(items) {
            match item.as_ref().map(decode::<Delivery>).transpose()? {
                Some(delivery) if self.db.is_retained(&delivery) => retained.push(delivery),
                Some(_) => audit.expired += 1,
                None => missing_ids.push(id),
            }
        }
        self.audit_missing_deliveries(missing_ids, queued_count, audit).await?;
        Ok(retained)
    }

    /// A delivery with no record must be a dead letter, be past its retention, or be recent and still on the queue.
    /// Otherwise it is lost.
    async fn audit_missing_deliveries(
        &self,
        ids: Vec<String>,
        mut queued_count: u64,
        audit: &mut DeliveryAudit,
    ) -> Result<()> {
        let items = if ids.is_empty() { Vec::new() } else { self.db.list_all_items(Partition::DeadLetter, "").await? };
        let dead_letters = items.iter().map(decode).collect::<Result<Vec<DeadLetter>>>()?;
        queued_count += self.queue.queues().get_depth(Queue::Events, QueueSide::DeadLetter).await?;
        let now = self.db.now();
        for id in ids {
            let received_at = parse_time_prefix(&id).unwrap_or_default();
            if dead_letters.iter().any(|dead_letter| dead_letter.excerpt.contains(&id)) {
                audit.add_count(DeliveryDisposition::Dead, 1);
            } else if received_at + self.db.retention().deliveries <= now {
                audit.expired += 1;
            } else if let Some(error) = describe_missing_event(now.since(received_at), queued_count) {
                audit.errors.insert(id, error);
            } else {
                queued_count -= 1;
                audit.add_count(DeliveryDisposition::Pending, 1);
            }
        }
        Ok(())
    }

    async fn audit_stored_deliveries(&self, deliveries: &[Delivery], audit: &mut DeliveryAudit) -> Result<()> {
        let items = self.db.store().get(list_related_keys(deliveries)).await?;
        let items: HashMap<_, _> = items.into_iter().flatten().map(|item| (item.key.clone(), item)).collect();
        for delivery in deliveries {
            let age = self.db.now().since(delivery.received_at);
            let mut is_held = false;
            let mut error = None;
            for outcome in &delivery.outcomes {
                let hold = items.get(&keys::held_event_key(&delivery.connection, &delivery.id, &outcome.rule));
                is_held |= hold.map(decode::<HeldEvent>).transpose()?.is_some_and(|held| self.db.is_retained(&held));
                if outcome.reason.is_new_work() {
                    error = check_started_work(delivery, outcome, age, &items)?.or(error);
                }
            }
            let disposition = DeliveryDisposition::from_delivery(delivery, is_held);
            if disposition == DeliveryDisposition::Pending && age > MAX_PENDING_AGE {
                error = Some("It has waited a day for a lookup; see `beckon dead-letters list`.".to_owned());
            }
            audit.add_count(disposition, 1);
            if let Some(error) = error {
                audit.errors.insert(delivery.id.to_string(), error);
            }
        }
        Ok(())
    }
}

/// The keys of the holds, claims and work that the outcomes of `deliveries` refer to.
fn list_related_keys(deliveries: &[Delivery]) -> Vec<Key> {
    let mut related_keys = Vec::new();
    for delivery in deliveries {
        for outcome in &delivery.outcomes {
            if outcome.reason.is_held() {
                related_keys.push(keys::held_event_key(&delivery.connection, &delivery.id, &outcome.rule));
            }
            if outcome.reason.is_new_work() {
                related_keys.extend(list_started_keys(&outcome.started));
                related_keys.extend(delivery.event.as_ref().map(claims::claim_key));
            }
        }
    }
    related_keys
}

fn list_started_keys(started: &StartedWork) -> impl Iterator<Item = Key> {
    keys::list_work_keys(started).chain(started.request.map(keys::request_key))
}

/// Returns an error message if the work of `outcome` does not exist or the event's claim does not record it.
fn check_started_work(
    delivery: &Delivery,
    outcome: &Outcome,
    age: Duration,
    items: &HashMap<Key, Item>,
) -> Result<Option<String>> {
    let claim_item = delivery.event.as_ref().and_then(|event| items.get(&claims::claim_key(event)));
    let claim: Option<Claim> = claim_item.map(decode).transpose()?;
    if age >= DEFERRED_WRITE_TIMEOUT
        && let Some(Key { partition, sort }) = list_started_keys(&outcome.started).find(|key| !items.contains_key(key))
    {
        return Ok(Some(format!("It started {partition} {}, which does not exist.", sort.trim_start_matches('0'))));
    }
    if !is_claimed(delivery, outcome, claim.as_ref()) {
        return Ok(Some(format!("Rule {} started work that the event's claim does not record.", outcome.rule)));
    }
    Ok(None)
}
