//! Retries that the SDK cannot do safely: of conditional writes, and of the unprocessed part of a batch.

use std::time::Duration;

use aws_sdk_dynamodb::config::http::HttpResponse;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use backon::{ExponentialBuilder, Retryable};
use beckon_engine::ports::StoreError;

/// Six attempts in total. The delay is 10 to 20 ms at first, and doubles.
pub const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(10)).with_max_times(5).with_jitter();

#[derive(Clone, Copy, PartialEq)]
pub enum WriteFailure {
    /// A condition failed, or another transaction had locked the item. This attempt wrote nothing.
    Conflict,
    /// A conflict that also proves that no earlier attempt was applied.
    DefiniteConflict,
    /// This attempt wrote nothing.
    Throttled,
    /// This attempt may have been applied.
    UnknownOutcome,
    Fatal,
}

pub struct WriteError {
    pub failure: WriteFailure,
    pub cause: anyhow::Error,
}

pub fn classify_write_error<E: ProvideErrorMetadata>(error: &SdkError<E, HttpResponse>) -> WriteFailure {
    match error.code() {
        Some("ConditionalCheckFailedException" | "TransactionConflictException") => WriteFailure::Conflict,
        Some("ProvisionedThroughputExceededException" | "ThrottlingException" | "RequestLimitExceeded") => {
            WriteFailure::Throttled
        }
        Some("TransactionInProgressException") => WriteFailure::UnknownOutcome,
        _ if error.raw_response().is_some_and(|raw| raw.status().is_client_error()) => WriteFailure::Fatal,
        _ => WriteFailure::UnknownOutcome,
    }
}

/// Repeats `attempt` while it is throttled or has an unknown outcome. Returns [`StoreError::Conflict`] only if nothing
/// was written.
pub async fn retry_write<T, F>(attempt: impl FnMut() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, WriteError>>,
{
    let mut may_have_written = false;
    let is_retryable = |error: &WriteError| {
        may_have_written |= error.failure == WriteFailure::UnknownOutcome;
        matches!(error.failure, WriteFailure::Throttled | WriteFailure::UnknownOutcome)
    };
    let result = attempt.retry(BACKOFF).when(is_retryable).await;
    result.map_err(|error| match error.failure {
        WriteFailure::DefiniteConflict => StoreError::Conflict,
        // After an attempt with an unknown outcome, the conflict could be with a writer that overwrote that attempt.
        WriteFailure::Conflict if !may_have_written => StoreError::Conflict,
        _ => error.cause.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::WriteFailure::*;
    use super::*;

    /// Fails with each of `failures` in order, and then succeeds.
    async fn run_attempts(failures: &[WriteFailure]) -> Result<(), StoreError> {
        let mut failures = failures.iter();
        retry_write(|| {
            let error = failures.next().map(|&failure| WriteError { failure, cause: anyhow::anyhow!("injected") });
            std::future::ready(error.map_or(Ok(()), Err))
        })
        .await
    }

    #[tokio::test]
    async fn a_conflict_is_reported_only_if_no_attempt_can_have_been_applied() {
        assert!(matches!(run_attempts(&[Throttled, Conflict]).await, Err(StoreError::Conflict)));
        assert!(matches!(run_attempts(&[UnknownOutcome, DefiniteConflict]).await, Err(StoreError::Conflict)));
        let result = run_attempts(&[UnknownOutcome, Throttled, Conflict]).await;
        assert!(result.is_err_and(|error| !matches!(error, StoreError::Conflict)));
    }

    #[tokio::test]
    async fn a_write_is_attempted_six_times_unless_the_error_is_fatal() {
        assert!(run_attempts(&[Throttled; 5]).await.is_ok());
        assert!(run_attempts(&[Throttled; 6]).await.is_err());
        assert!(run_attempts(&[Fatal]).await.is_err());
    }
}
