//! Decoding a message of the events queue: a delivery from ingress, or a raw event from an event bus.

use beckon_domain::Time;
use beckon_domain::delivery::Delivery;
use beckon_domain::id::{DeliveryId, format_time_prefix};
use beckon_domain::util::json::{RawJson, exceeds_depth};
use beckon_domain::util::time::{HOUR, days};
use beckon_sources::providers::eventbridge::{SOURCE as BUS_SOURCE, parse_bus_event};
use beckon_sources::signature::sha256_hex;

use super::MAX_NESTING_DEPTH;
use crate::deliveries::DeliveryStore;
use crate::ports::IncomingMessage;
use crate::storage::Db;
use crate::{Error, Result, telemetry};

const MAX_PAYLOADS_PER_BATCH: usize = 4;

/// Returns the delivery in `message`, with the untruncated text that filters need.
///
/// The event bus authorises its publishers and writes their events to the queue unchanged, so they need no ingress
/// function.
pub async fn decode_delivery(db: &Db, deliveries: &DeliveryStore, message: &str) -> Result<Delivery> {
    let mut delivery: Delivery = match crate::queue::message::decode(message) {
        Err(Error::Malformed(_))
            if !exceeds_depth(message.as_bytes(), MAX_NESTING_DEPTH)
                && let Ok(parsed) = parse_bus_event(message.as_bytes()) =>
        {
            let id = derive_bus_delivery_id(message.as_bytes(), db.now());
            let template = Delivery::new(DeliveryId::new(id), BUS_SOURCE, BUS_SOURCE.as_str(), db.now(), None);
            let delivery = Box::pin(deliveries.build_deliveries(&template, Ok(parsed), &[])).await?.remove(0);
            telemetry::log_accepted(&delivery);
            delivery
        }
        decoded => decoded?,
    };
    deliveries.restore_event_for_matching(&mut delivery).await?;
    Ok(delivery)
}

/// The id is the same for each receive of one bus event, so that a retry recognises its own claim.
///
/// Like other delivery ids it starts with a time. A publisher can set `time` to any value, so an implausible one is
/// replaced by the start of the current day.
fn derive_bus_delivery_id(event: &[u8], now: Time) -> String {
    let event = RawJson::parse(event).unwrap_or(RawJson::NULL);
    let published_at = event.get_field("time").as_str().and_then(|time| time.parse::<Time>().ok());
    let is_plausible = |time: &Time| *time <= now + HOUR && now <= *time + days(14);
    let time = published_at.filter(is_plausible).unwrap_or(now.start_of_next_day() - days(1));
    let digest = sha256_hex(event.get_field("id").as_json_text().as_bytes());
    format!("{}{}", format_time_prefix(time), &digest[..20])
}

/// Splits a batch into parts for which [`decode_delivery`] loads at most `MAX_PAYLOADS_PER_BATCH` payloads.
pub fn split_by_payload_count(messages: &[IncomingMessage]) -> impl Iterator<Item = &[IncomingMessage]> {
    let mut payload_count = 0;
    messages.split_inclusive(move |message| {
        // A false positive, from an application's own field of this name, only makes a part smaller.
        let has_payload = message.body.contains(r#""has_payload":true"#);
        payload_count += usize::from(has_payload);
        has_payload && payload_count % MAX_PAYLOADS_PER_BATCH == 0
    })
}

#[cfg(test)]
mod tests {
    use beckon_domain::id::{is_delivery_id, parse_time_prefix};

    use super::*;

    #[test]
    fn bus_delivery_id_is_stable_and_ignores_an_implausible_time() {
        let now: Time = "2027-01-08T12:00:00Z".parse().unwrap();
        let recent = br#"{"id": "a", "time": "2027-01-08T11:00:00Z"}"#;
        let id = derive_bus_delivery_id(recent, now);
        assert!(is_delivery_id(&id));
        assert_eq!(parse_time_prefix(&id), Some(now - HOUR));
        assert_eq!(derive_bus_delivery_id(recent, now + days(1)), id);

        let implausible_id = derive_bus_delivery_id(br#"{"id": "a", "time": "2030-01-01T00:00:00Z"}"#, now);
        assert_eq!(parse_time_prefix(&implausible_id), Some(now - 12 * HOUR));
    }
}
