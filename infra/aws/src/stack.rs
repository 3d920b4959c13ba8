//! The AWS resources of a deployed stack, read from the environment, and the ports on them.

use std::sync::Arc;

use anyhow::{Context, Result};
use aws_config::SdkConfig;
use beckon_engine::ports::{Clock, Ports, Queue};

use crate::sqs::QueueUrls;
use crate::{bedrock_signer, dynamo, eventbridge, kms, s3, ses, sqs};

/// The AWS resources of one CloudFormation stack.
#[derive(Clone, Debug)]
pub struct Stack {
    pub table: String,
    pub bucket: String,
    pub key: String,
    pub bus: String,
    pub queues: Vec<QueueUrls>,
}

pub fn require_env_var(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("environment variable {name} is not set"))
}

impl Stack {
    /// Reads the environment variables that `template.yaml` sets.
    pub fn from_env() -> Result<Self> {
        let read_urls = |&queue: &Queue| {
            let name = format!("BECKON_{}", queue.as_str().to_uppercase());
            Ok(QueueUrls {
                queue,
                main_url: require_env_var(&format!("{name}_QUEUE"))?,
                dead_letter_url: require_env_var(&format!("{name}_DEAD_QUEUE"))?,
            })
        };
        Ok(Self {
            table: require_env_var("BECKON_TABLE")?,
            bucket: require_env_var("BECKON_BUCKET")?,
            key: require_env_var("BECKON_KEY")?,
            bus: require_env_var("BECKON_BUS")?,
            queues: Queue::ALL.iter().map(read_urls).collect::<Result<_>>()?,
        })
    }

    pub fn create_ports(&self, sdk: &SdkConfig, clock: Arc<dyn Clock>) -> Ports {
        Ports {
            store: Arc::new(dynamo::DynamoStore::new(sdk, &self.table)),
            queues: Arc::new(sqs::Sqs::new(sdk, self.queues.clone())),
            blobs: Arc::new(s3::S3::new(sdk, &self.bucket)),
            keys: Arc::new(kms::Kms::new(sdk, &self.key)),
            clock,
            signer: sdk.credentials_provider().map(|role| Arc::new(bedrock_signer::BedrockSigner(role)) as _),
            mailer: Some(Arc::new(ses::Ses::new(sdk))),
            bus: Some(Arc::new(eventbridge::EventBridge::new(sdk, &self.bus))),
        }
    }
}
