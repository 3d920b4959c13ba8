//! The event publisher port on an EventBridge bus.

use anyhow::{Result, bail};
use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_eventbridge::Client;
use aws_sdk_eventbridge::types::PutEventsRequestEntry;
use beckon_domain::providers::endpoint::BUS_SOURCE;
use beckon_engine::ports::EventPublisher;

use crate::sdk::map_sdk_error;

pub struct EventBridge {
    client: Client,
    bus_name: String,
}

impl EventBridge {
    pub fn new(sdk: &SdkConfig, bus: &str) -> Self {
        Self { client: Client::new(sdk), bus_name: bus.to_owned() }
    }
}

#[async_trait]
impl EventPublisher for EventBridge {
    async fn publish(&self, topic: &str, json: String) -> Result<()> {
        let entry = PutEventsRequestEntry::builder()
            .event_bus_name(&self.bus_name)
            .source(BUS_SOURCE)
            .detail_type(topic)
            .detail(json);
        let output =
            self.client.put_events().entries(entry.build()).send().await.map_err(map_sdk_error("PutEvents"))?;
        // PutEvents reports a failed entry in a response with status 200.
        match output.entries().iter().find_map(|entry| entry.error_code()) {
            Some(code) => bail!("EventBridge rejected the `{topic}` event: {code}"),
            None => Ok(()),
        }
    }
}
