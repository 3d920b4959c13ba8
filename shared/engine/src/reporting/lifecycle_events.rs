//! Publishing lifecycle events to the event bus and to webhook subscribers, and job completions to the matcher.
//!
//! Each is delivered at least once, always with the same id.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::config::Config;
use beckon_domain::delivery::Delivery;
use beckon_domain::event::Event;
use beckon_domain::id::{DeliveryId, JobId};
use beckon_domain::job::Job;
use beckon_domain::matching::may_match_any_rule;
use beckon_domain::providers::Source;
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::report::lifecycle_event::LifecycleEvent;
use serde_json::Value;

use crate::Result;
use crate::format::to_json;
use crate::outbox::EffectKind;
use crate::ports::EventPublisher;
use crate::providers::ProviderClients;
use crate::queue::QueueSender;
use crate::storage::{Db, Txn, keys};

fn list_subscribers(config: &Config, topic: Topic) -> impl Iterator<Item = &String> {
    config.connections.values().filter(move |saved| saved.spec.events.contains(&topic)).map(|saved| &saved.name)
}

/// Adds an effect that publishes the event, unless there is neither an event bus nor a subscriber to `topic`.
pub async fn emit_event(txn: &mut Txn<'_>, topic: Topic, build_data: impl FnOnce() -> Value) -> Result<()> {
    if txn.db().has_event_bus() || list_subscribers(&*txn.load_config().await?, topic).next().is_some() {
        let event = LifecycleEvent { id: txn.new_id(), topic, timestamp: txn.now, data: build_data() };
        txn.add_effect(EffectKind::PublishLifecycleEvent(event), Duration::ZERO);
    }
    Ok(())
}

/// Adds an effect that sends the completion of `job` to the matcher, if any rule could match it.
pub async fn enqueue_job_completion(txn: &mut Txn<'_>, job: &Job) -> Result<()> {
    let Some(event) = Event::from_completed_job(job) else { return Ok(()) };
    let delivery = build_completion_delivery(DeliveryId::new(txn.new_id()), event.clone());
    if may_match_any_rule(&*txn.load_config().await?, &delivery, &event) {
        txn.add_effect(EffectKind::SubmitJobCompletion { job: job.id, delivery: delivery.id }, Duration::ZERO);
    }
    Ok(())
}

fn build_completion_delivery(id: DeliveryId, event: Event) -> Delivery {
    let provider_event = event.kind.to_string();
    let received_at = event.at.unwrap_or_default();
    Delivery { provider_event, ..Delivery::new(id, Source::Beckon, Source::Beckon.as_str(), received_at, Some(event)) }
}

pub struct LifecyclePublisher {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) bus: Option<Arc<dyn EventPublisher>>,
}

impl LifecyclePublisher {
    pub async fn submit_completion(&self, job_id: JobId, delivery_id: &DeliveryId) -> Result<()> {
        let job = self.db.get::<Job>(keys::job_key(job_id)).await?;
        let Some(event) = job.as_ref().and_then(Event::from_completed_job) else { return Ok(()) };
        Ok(self.queue.send_deliveries([&build_completion_delivery(delivery_id.to_owned(), event)]).await?)
    }

    /// Returns one effect per subscriber, so that retries for one subscriber send no duplicates to the others.
    pub async fn publish_lifecycle_event(&self, event: &LifecycleEvent) -> Result<Vec<EffectKind>> {
        let config = self.db.load_config().await?;
        if let Some(bus) = &self.bus {
            bus.publish(event.topic.as_str(), to_json(event)).await?;
        }
        Ok(list_subscribers(&config, event.topic)
            .map(|name| EffectKind::NotifySubscriber { connection: name.clone(), event: event.clone() })
            .collect())
    }

    pub async fn notify_subscriber(&self, connection: &str, event: &LifecycleEvent) -> Result<()> {
        let config = self.db.load_config().await?;
        if !list_subscribers(&config, event.topic).any(|name| name == connection) {
            return Ok(());
        }
        self.clients.call_webhook(&config, connection, &event.id, to_json(event)).await
    }
}
