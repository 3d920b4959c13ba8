//! The queue port, with the limits of SQS.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Queue {
    Events,
    Work,
    /// Effects that call a model.
    Decide,
}

impl Queue {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A queue itself, or its dead-letter queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QueueSide {
    Main,
    DeadLetter,
}

/// A message moves to the dead-letter queue after this many receives. It must equal the value in `template.yaml`.
pub const MAX_RECEIVE_COUNT: u32 = 8;
pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
pub const MAX_MESSAGE_DELAY: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, Default)]
pub struct OutgoingMessage {
    pub body: String,
    /// The message group, for fair queueing: one busy group does not delay the others.
    pub group: Option<String>,
    pub delay: Duration,
}

impl OutgoingMessage {
    /// Applies SQS's limits, so that the local adapter rejects what SQS would.
    pub fn validate(&self) -> Result<()> {
        let Self { body, delay, .. } = self;
        let size = body.len();
        ensure!((1..=MAX_MESSAGE_BYTES).contains(&size), "a message holds 1 to {MAX_MESSAGE_BYTES} bytes, not {size}");
        ensure!(
            *delay <= MAX_MESSAGE_DELAY,
            "a message can be delayed by at most {MAX_MESSAGE_DELAY:?}, not {delay:?}"
        );
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct IncomingMessage {
    /// The handle to pass to [`Queues::acknowledge`].
    pub receipt: String,
    pub body: String,
}

/// Queues with at-least-once delivery and no ordering guarantee.
#[async_trait]
pub trait Queues: Send + Sync {
    /// `Ok` means that every message is durable. After an error, some may be.
    async fn send(&self, queue: Queue, messages: Vec<OutgoingMessage>) -> Result<()>;

    /// Returns immediately. A message that is not acknowledged is redelivered.
    async fn receive(&self, queue: Queue, side: QueueSide, max_count: usize) -> Result<Vec<IncomingMessage>>;

    async fn acknowledge(&self, queue: Queue, side: QueueSide, receipts: Vec<String>) -> Result<()>;

    /// The total of waiting, delayed and in-flight messages.
    async fn get_depth(&self, queue: Queue, side: QueueSide) -> Result<u64>;

    /// Fails if a send to `queue` would. For a managed queue it is enough that the queue can be reached.
    async fn check_writable(&self, queue: Queue) -> Result<()> {
        self.get_depth(queue, QueueSide::Main).await.map(drop)
    }
}
