//! Sampling deliveries for each connection's `last_event` status, at most once a minute.

use std::collections::HashMap;
use std::sync::Mutex;

use beckon_domain::Time;
use beckon_domain::delivery::Delivery;
use beckon_domain::util::time::MINUTE;

use super::evaluation::is_first_evaluation;
use crate::storage::records::LastEvent;
use crate::util::lock;

/// When this process last sampled a delivery, by connection name.
#[derive(Default)]
pub struct LastEventThrottle(Mutex<HashMap<String, Time>>);

impl LastEventThrottle {
    /// Returns the record to write for `delivery`. `None` if it is not new, or if one was sampled within a minute.
    pub fn sample_delivery(&self, delivery: &Delivery) -> Option<LastEvent> {
        let connection = delivery.get_pausable_connection().filter(|_| is_first_evaluation(delivery))?;
        let mut sampled_at = lock(&self.0);
        if sampled_at.get(connection).is_some_and(|last| delivery.received_at.abs_diff(*last) < MINUTE) {
            return None;
        }
        sampled_at.insert(connection.to_owned(), delivery.received_at);
        Some(LastEvent {
            connection: connection.to_owned(),
            at: delivery.received_at,
            delivery: delivery.id.clone(),
            provider_event: delivery.provider_event.clone(),
        })
    }
}
