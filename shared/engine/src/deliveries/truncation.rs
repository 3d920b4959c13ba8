//! Truncating a large event so that it fits in a message and an item, and loading the untruncated event again.

use beckon_domain::delivery::Delivery;
use beckon_domain::event::Event;

use super::DeliveryStore;
use super::claims::load_all_outcomes;
use crate::Result;
use crate::format::to_json;
use crate::storage::keys;

impl DeliveryStore {
    /// If the event has to be truncated, stores the original as the delivery's payload.
    pub(crate) async fn truncate_delivery(&self, mut delivery: Delivery) -> Result<Delivery> {
        let original = delivery.event.clone();
        if delivery.event.as_mut().is_some_and(Event::truncate_text) {
            self.db.blobs().put(&keys::payload_blob_name(&delivery.id), to_json(&original).into()).await?;
            delivery.has_payload = true;
        }
        Ok(delivery)
    }

    /// Replaces a truncated event with the original, unless its payload has expired.
    pub(crate) async fn restore_event(&self, delivery: &mut Delivery) -> Result<()> {
        self.merge_original_event(delivery, |event, original| *event = original).await
    }

    /// Makes the untruncated text available to filters, which can read any part of a text or an endpoint's payload.
    pub(crate) async fn restore_event_for_matching(&self, delivery: &mut Delivery) -> Result<()> {
        if delivery.source.is_endpoint() {
            self.restore_event(delivery).await
        } else {
            self.merge_original_event(delivery, Event::attach_untruncated_text).await
        }
    }

    /// Returns `delivery` with its event as the matcher saw it, and with all of its outcomes.
    pub(crate) async fn load_full_delivery(&self, mut delivery: Delivery) -> Result<Delivery> {
        // After a lookup, the stored event has fields that the payload lacks.
        if delivery.lookup.is_none() {
            self.restore_event(&mut delivery).await?;
        }
        load_all_outcomes(&self.db, &mut delivery).await?;
        Ok(delivery)
    }

    async fn merge_original_event(&self, delivery: &mut Delivery, merge: fn(&mut Event, Event)) -> Result<()> {
        // The payload of a delivery with no event is an unreadable body.
        if delivery.has_payload
            && let Some(event) = &mut delivery.event
            && let Some(original) = self.load_untruncated_event(&delivery.id).await?
        {
            merge(event, original);
        }
        Ok(())
    }
}
