//! The AWS SDK's timeouts and retries, and the conversion of its errors.

use std::time::Duration;

use anyhow::anyhow;
use aws_config::ConfigLoader;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::error::DisplayErrorContext;
use beckon_domain::util::text::to_single_line;

const MAX_ERROR_LENGTH: usize = 600;

/// Configures short timeouts. The SDK's defaults allow minutes per call, but a function runs for seconds and SQS
/// redelivers its failed work.
pub fn create_sdk_config_loader() -> ConfigLoader {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(2))
        .operation_attempt_timeout(Duration::from_secs(5))
        .operation_timeout(Duration::from_secs(12));
    let retries = RetryConfig::standard().with_max_attempts(4).with_initial_backoff(Duration::from_millis(40));
    aws_config::from_env().timeout_config(timeouts.build()).retry_config(retries)
}

pub fn map_sdk_error<E: std::error::Error>(operation: &'static str) -> impl Fn(E) -> anyhow::Error {
    move |error| anyhow!("{operation}: {}", to_single_line(&DisplayErrorContext(error).to_string(), MAX_ERROR_LENGTH))
}
