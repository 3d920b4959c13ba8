//! Sending messages to the queues.

use std::sync::Arc;

use beckon_domain::delivery::Delivery;
use futures::future::BoxFuture;

use crate::ports::{OutgoingMessage, Queue, Queues};

pub struct RoutedMessage {
    pub queue: Queue,
    pub message: OutgoingMessage,
}

#[derive(Clone)]
pub struct QueueSender {
    queues: Arc<dyn Queues>,
}

impl QueueSender {
    pub fn new(queues: Arc<dyn Queues>) -> Self {
        Self { queues }
    }

    pub fn queues(&self) -> &dyn Queues {
        &*self.queues
    }

    /// Sends `deliveries` to the matcher in one call to the events queue.
    pub fn send_deliveries<'a>(
        &self,
        deliveries: impl IntoIterator<Item = &'a Delivery>,
    ) -> BoxFuture<'_, anyhow::Result<()>> {
        self.queues.send(Queue::Events, deliveries.into_iter().map(super::message::from_delivery).collect())
    }

    /// Sends `messages` in one call per queue.
    pub async fn send_grouped(&self, mut messages: Vec<RoutedMessage>) -> anyhow::Result<()> {
        while let Some(queue) = messages.first().map(|first| first.queue) {
            let batch = messages.extract_if(.., |routed| routed.queue == queue).map(|routed| routed.message).collect();
            self.queues.send(queue, batch).await?;
        }
        Ok(())
    }
}
