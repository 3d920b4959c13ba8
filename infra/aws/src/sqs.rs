//! The queue port on SQS. Each call sends one message: nearly every send has only one, and such a call cannot partially
//! fail.

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName;
use beckon_engine::ports::{IncomingMessage, OutgoingMessage, Queue, QueueSide, Queues};
use futures::{StreamExt, TryStreamExt, stream};

use crate::sdk::map_sdk_error;

const MAX_CONCURRENT_CALLS: usize = 25;

#[derive(Clone, Debug)]
pub struct QueueUrls {
    pub queue: Queue,
    pub main_url: String,
    pub dead_letter_url: String,
}

pub struct Sqs {
    client: Client,
    urls: Vec<QueueUrls>,
}

impl Sqs {
    pub fn new(sdk: &SdkConfig, urls: Vec<QueueUrls>) -> Self {
        Self { client: Client::new(sdk), urls }
    }

    fn get_url(&self, queue: Queue, side: QueueSide) -> Result<&str> {
        let urls = self.urls.iter().find(|urls| urls.queue == queue);
        let urls = urls.with_context(|| format!("the stack has no URL for the {queue} queue"))?;
        Ok(if side == QueueSide::Main { &urls.main_url } else { &urls.dead_letter_url })
    }
}

#[async_trait]
impl Queues for Sqs {
    async fn send(&self, queue: Queue, messages: Vec<OutgoingMessage>) -> Result<()> {
        messages.iter().try_for_each(OutgoingMessage::validate)?;
        let url = self.get_url(queue, QueueSide::Main)?;
        let send = |OutgoingMessage { body, group, delay }| async move {
            // Rounded up, so that a message never arrives before the item that it refers to is due.
            let seconds = i32::try_from(delay.as_millis().div_ceil(1000))?;
            let request = self.client.send_message().queue_url(url).message_body(body).delay_seconds(seconds);
            request.set_message_group_id(group).send().await.map(drop).map_err(map_sdk_error("SendMessage"))
        };
        stream::iter(messages).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_CALLS, send).await
    }

    /// A short poll samples only some SQS servers. A later poll finds the messages that it misses.
    async fn receive(&self, queue: Queue, side: QueueSide, max_count: usize) -> Result<Vec<IncomingMessage>> {
        let request = self.client.receive_message().queue_url(self.get_url(queue, side)?);
        let output = request.max_number_of_messages(i32::try_from(max_count.min(10))?).send().await;
        let messages = output.map_err(map_sdk_error("ReceiveMessage"))?.messages.into_iter().flatten();
        Ok(messages
            .filter_map(|message| Some(IncomingMessage { receipt: message.receipt_handle?, body: message.body? }))
            .collect())
    }

    async fn acknowledge(&self, queue: Queue, side: QueueSide, receipts: Vec<String>) -> Result<()> {
        let url = self.get_url(queue, side)?;
        let delete = |receipt| async move {
            let request = self.client.delete_message().queue_url(url).receipt_handle(receipt);
            request.send().await.map(drop).map_err(map_sdk_error("DeleteMessage"))
        };
        stream::iter(receipts).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_CALLS, delete).await
    }

    async fn get_depth(&self, queue: Queue, side: QueueSide) -> Result<u64> {
        let counts = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
            QueueAttributeName::ApproximateNumberOfMessagesDelayed,
        ];
        let request = self.client.get_queue_attributes().queue_url(self.get_url(queue, side)?);
        let output = request.set_attribute_names(Some(counts.to_vec())).send().await;
        let attributes = output.map_err(map_sdk_error("GetQueueAttributes"))?.attributes.unwrap_or_default();
        counts.iter().filter_map(|name| attributes.get(name)).map(|count| Ok(count.parse::<u64>()?)).sum()
    }
}
