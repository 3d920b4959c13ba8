//! The interfaces that the adapters implement. They deal in items, messages and bytes, never in rules or jobs.

mod queue;
mod store;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::util::time::days;
pub use queue::*;
pub use store::*;

#[derive(Clone)]
pub struct Ports {
    pub store: Arc<dyn Store>,
    pub queues: Arc<dyn Queues>,
    pub blobs: Arc<dyn Blobs>,
    pub keys: Arc<dyn KeyService>,
    pub clock: Arc<dyn Clock>,
    pub mailer: Option<Arc<dyn Mailer>>,
    pub bus: Option<Arc<dyn EventPublisher>>,
    pub signer: Option<Arc<dyn RequestSigner>>,
}

/// The lifetime of a blob. It must equal the bucket's lifecycle rule in `template.yaml`.
pub const BLOB_TTL: Duration = days(30);

/// Storage for data that is too large for an item or a message.
#[async_trait]
pub trait Blobs: Send + Sync {
    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()>;

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// Deletes every blob whose name starts with `prefix`.
    async fn delete_prefix(&self, prefix: &str) -> Result<()>;
}

/// The encryption context of a data key. Unwrapping the key with another context fails.
#[derive(Clone, Copy, Debug)]
pub struct KeyContext<'a> {
    pub owner: &'a str,
    pub purpose: &'a str,
}

pub struct DataKey {
    pub plaintext: [u8; 32],
    pub wrapped: Vec<u8>,
}

/// A key service with a master key that is never exported.
#[async_trait]
pub trait KeyService: Send + Sync {
    async fn generate_data_key(&self, context: KeyContext<'_>) -> Result<DataKey>;

    async fn unwrap_data_key(&self, context: KeyContext<'_>, wrapped: &[u8]) -> Result<[u8; 32]>;
}

/// A plain-text e-mail.
pub struct Email<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub subject: &'a str,
    pub text: &'a str,
}

#[derive(Debug)]
pub enum MailError {
    /// It was not sent, and a retry may succeed.
    Retryable(String),
    Rejected(String),
    /// It may have been sent.
    UnknownOutcome(String),
}

#[async_trait]
pub trait Mailer: Send + Sync {
    async fn send(&self, email: Email<'_>) -> Result<(), MailError>;
}

/// The event bus that receives lifecycle events.
#[async_trait]
pub trait EventPublisher: Send + Sync {
    async fn publish(&self, topic: &str, json: String) -> Result<()>;
}

/// Signs requests with the process's AWS credentials, for calling Bedrock without an API key.
#[async_trait]
pub trait RequestSigner: Send + Sync {
    /// Returns the headers to add to a POST request.
    async fn sign(&self, region: &str, url: &str, body: &[u8]) -> Result<Vec<(String, String)>>;
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Time;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}
