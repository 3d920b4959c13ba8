//! Building deliveries from a parsed webhook or a polled event.

use beckon_domain::delivery::{Delivery, DeliveryState};
use beckon_domain::event::Event;
use beckon_domain::id::DeliveryId;
use beckon_domain::util::text;
use beckon_sources::ParsedWebhook;

use super::DeliveryStore;
use crate::Result;
use crate::storage::keys;

/// The limit on an event's names, labels and mentions together. Unlike its text, these cannot be truncated.
const MAX_NAMES_BYTES: usize = 32 * 1024;

impl DeliveryStore {
    /// Returns one delivery for each event in `parsed`, or else one that is ignored or unreadable. Each is a copy of
    /// `template`, with a new id if `template.id` is empty. `body` is stored only if it is unreadable.
    pub(crate) async fn build_deliveries(
        &self,
        template: &Delivery,
        parsed: Result<ParsedWebhook, String>,
        body: &[u8],
    ) -> Result<Vec<Delivery>> {
        let new_delivery = |provider_event: &str, state| Delivery {
            id: if template.id.is_empty() { DeliveryId::new(self.db.new_id()) } else { template.id.clone() },
            provider_event: text::to_single_line(provider_event, 100),
            state,
            ..template.clone()
        };
        let parsed = match parsed.and_then(validate_events) {
            Ok(parsed) => parsed,
            Err(problem) => {
                let problem = Some(text::to_single_line(&problem, 500));
                let delivery = Delivery { problem, has_payload: true, ..new_delivery("", DeliveryState::Unreadable) };
                let redacted_body = beckon_sources::redact_body(template.source, body);
                self.db.blobs().put(&keys::payload_blob_name(&delivery.id), redacted_body).await?;
                return Ok(vec![delivery]);
            }
        };
        if parsed.events.is_empty() {
            return Ok(vec![new_delivery(&parsed.name, DeliveryState::Ignored)]);
        }
        let mut deliveries = Vec::new();
        for mut event in parsed.events {
            let delivery = new_delivery(&parsed.name, DeliveryState::Pending);
            if template.source.is_endpoint() {
                // Only an explicit id deduplicates an endpoint's events, and only within its connection.
                let event_id = if event.key.is_empty() { delivery.id.as_str() } else { &event.key };
                event.key = format!("{}/{}/{event_id}", template.source, template.connection);
            }
            deliveries.push(self.truncate_delivery(Delivery { event: Some(event), ..delivery }).await?);
        }
        Ok(deliveries)
    }
}

fn validate_events(parsed: ParsedWebhook) -> Result<ParsedWebhook, String> {
    parsed.events.iter().try_for_each(validate_names_size)?;
    Ok(parsed)
}

pub fn validate_names_size(event: &Event) -> Result<(), String> {
    match event.count_identifier_bytes() {
        ..=MAX_NAMES_BYTES => Ok(()),
        _ => Err(format!("its names, labels and mentions are over {MAX_NAMES_BYTES} bytes together")),
    }
}
