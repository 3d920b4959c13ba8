//! AWS adapters for the engine's ports: DynamoDB, SQS, S3, KMS, SES and EventBridge.

mod bedrock_signer;
mod dynamo;
mod eventbridge;
mod kms;
mod s3;
mod sdk;
mod secrets_manager;
mod ses;
mod sqs;
mod stack;

pub use sdk::create_sdk_config_loader;
pub use secrets_manager::get_secret;
pub use sqs::QueueUrls;
pub use stack::{Stack, require_env_var};
