//! Reading and listing deliveries and their payloads.

use beckon_api_types::common::{ListQuery, Page};
use beckon_domain::config::resources::Rule;
use beckon_domain::delivery::{Delivery, DeliveryState};
use beckon_domain::event::Event;
use beckon_domain::util::text;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::require_resource;
use crate::ports::{Index, Range};
use crate::storage::pagination::QueryPlan;
use crate::storage::records::is_indexed_by_state;
use crate::storage::{Db, Partition, keys};
use crate::{Error, Result};

/// The maximum size of a webhook body.
pub const MAX_BODY_BYTES: usize = 4 * 1024 * 1024;
/// Bodies up to this size are parsed without a permit.
const MAX_UNQUEUED_BODY_BYTES: usize = 64 * 1024;
const MAX_LISTED_DESCRIPTION_BYTES: usize = 500;

pub struct DeliveryStore {
    pub(super) db: Db,
    /// Held while a large body is parsed and stored, or loaded for a job. A body of 1 MiB or more takes all permits.
    parse_permits: Semaphore,
}

impl DeliveryStore {
    pub(crate) fn new(db: Db) -> Self {
        Self { db, parse_permits: Semaphore::new(MAX_BODY_BYTES) }
    }

    pub async fn get_delivery(&self, id: &str) -> Result<Delivery> {
        self.db.require_record(Partition::Delivery, "delivery", id).await
    }

    pub async fn get_delivery_payload(&self, id: &str) -> Result<Vec<u8>> {
        let delivery = self.get_delivery(id).await?;
        self.db.blobs().get(&keys::payload_blob_name(&delivery.id)).await?.ok_or_else(|| {
            Error::NotFound(format!("delivery {id} has no payload; only unreadable bodies and truncated events do"))
        })
    }

    pub async fn list_deliveries(&self, query: &ListQuery) -> Result<Page<Delivery>> {
        let state = query.parse_state(DeliveryState::ALL)?;
        let indexed_state = state.filter(|state| is_indexed_by_state(*state)).map(|state| state.as_str());
        let mut plan = QueryPlan::from_partition(Partition::Delivery)
            .with_filter(Index::State, indexed_state)
            .with_filter(Index::Ticket, query.ticket.as_deref());
        if let Some(name) = &query.rule {
            let config = self.db.load_config().await?;
            plan.join_partition = Some(keys::rule_log_partition(require_resource::<Rule>(&config, name)?));
        }
        let to_view = |mut delivery: Delivery| {
            // `get_delivery` returns the full description.
            if let Some(ticket) = delivery.event.as_mut().and_then(|event| event.ticket.as_mut()) {
                text::truncate(&mut ticket.description, MAX_LISTED_DESCRIPTION_BYTES);
            }
            state.is_none_or(|state| delivery.state == state).then_some(delivery)
        };
        self.db.read_page(&plan, query, to_view).await
    }

    /// The newest deliveries for the ticket with key `ticket_key`.
    pub(crate) async fn list_ticket_deliveries(&self, ticket_key: &str, limit: usize) -> Result<Vec<Delivery>> {
        let partition = keys::index_partition(Partition::Delivery, Index::Ticket, ticket_key);
        let range = Range { descending: true, ..Range::new(partition, limit) };
        let entries = self.db.store().index_range(Index::Ticket, range).await?;
        self.db.get_existing(entries.into_iter().map(|entry| entry.item_key).collect()).await
    }

    /// An event as it was before truncation. `None` if it was not truncated or its payload has expired.
    pub(crate) async fn load_untruncated_event(&self, payload_id: &str) -> Result<Option<Event>> {
        let Some(json) = self.db.blobs().get(&keys::payload_blob_name(payload_id)).await? else { return Ok(None) };
        Ok(Some(serde_json::from_slice(&json).map_err(anyhow::Error::from)?))
    }

    /// Bounds memory, since parsing and storing a body takes several times `body_size`. The wait is short, because the
    /// number of buffered bodies is limited.
    pub(crate) async fn acquire_parse_permit(&self, body_size: usize) -> Option<SemaphorePermit<'_>> {
        if body_size <= MAX_UNQUEUED_BODY_BYTES {
            return None;
        }
        self.parse_permits.acquire_many((4 * body_size).min(MAX_BODY_BYTES) as u32).await.ok()
    }
}
