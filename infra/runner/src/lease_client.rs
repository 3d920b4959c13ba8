//! The API calls about one leased job, with retries through an outage of the server.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use beckon_api_types::client::{ClientError, HttpClient};
use beckon_api_types::runner::{
    Completion, LeaseRef, Progress, PushRequest, Remote, Renewal, RepositoryRef, TranscriptChunk,
};
use beckon_domain::id::JobId;
use serde::de::IgnoredAny;

use crate::supervisor::get_uptime;

pub const NO_TIMEOUT: Duration = Duration::MAX;
pub const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// The server requeues a lease that has not been started by then.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Unless a method says otherwise, it retries for as long as the caller waits.
#[derive(Clone, Copy)]
pub struct LeaseClient<'a> {
    pub client: &'a HttpClient,
    pub job_id: JobId,
    pub epoch: u32,
}

pub struct TimedResponse<T> {
    /// The uptime at which the request was sent.
    pub sent_at: Duration,
    pub response: T,
}

impl LeaseClient<'_> {
    /// Retries for [`START_TIMEOUT`].
    pub async fn start_job(self) -> Result<TimedResponse<Renewal>, ClientError> {
        retry_until_answered(START_TIMEOUT, async || {
            let sent_at = get_uptime();
            let response = self.client.start_job(self.job_id, &self.to_lease_ref()).send().await?;
            Ok(TimedResponse { sent_at, response })
        })
        .await
    }

    /// Does not retry.
    pub async fn send_heartbeat(self, progress: &Progress) -> Result<Renewal, ClientError> {
        self.client.renew_lease(self.job_id, progress).send().await
    }

    /// Here and below, a `repository` of `None` is the job's first.
    pub async fn get_remote(self, repository: Option<&str>) -> Result<Remote, ClientError> {
        let request = self.to_repository_ref(repository);
        retry_until_answered(NO_TIMEOUT, async || self.client.get_remote(self.job_id, &request).send().await).await
    }

    /// Announces a push of `head`, and returns whether it is still required.
    pub async fn prepare_push(self, repository: Option<&str>, head: &str) -> Result<bool, ClientError> {
        let request =
            PushRequest { epoch: self.epoch, repository: repository.map(str::to_owned), head: head.to_owned() };
        let send = async || self.client.prepare_push(self.job_id, &request).send().await;
        Ok(retry_until_answered(NO_TIMEOUT, send).await?.required)
    }

    /// Returns the URL of the pull request, or `None` if the connection cannot open one.
    pub async fn open_pull_request(self, repository: Option<&str>) -> Result<Option<String>, ClientError> {
        let request = self.to_repository_ref(repository);
        let send = async || self.client.open_pull_request(self.job_id, &request).send().await;
        Ok(retry_until_answered(NO_TIMEOUT, send).await?.url)
    }

    /// Retries for `retry_timeout`.
    pub async fn append_transcript(self, chunk: &TranscriptChunk, retry_timeout: Duration) -> Result<(), ClientError> {
        let send =
            async || self.client.append_transcript(self.job_id, chunk).with_response_type::<IgnoredAny>().send().await;
        retry_until_answered(retry_timeout, send).await.map(drop)
    }

    pub async fn upload_commit_part(self, name: &str, content: &[u8]) -> Result<(), ClientError> {
        let send = async || {
            self.client
                .upload_commits(self.job_id, name, &self.to_lease_ref(), content.to_vec().into())
                .send_bytes()
                .await
        };
        retry_until_answered(NO_TIMEOUT, send).await.map(drop)
    }

    pub async fn download_commit_part(self, name: &str) -> Result<Vec<u8>, ClientError> {
        let send = async || self.client.download_commits(self.job_id, name).send_bytes().await;
        retry_until_answered(NO_TIMEOUT, send).await.map(Vec::from)
    }

    pub async fn complete_job(self, completion: &Completion) -> Result<(), ClientError> {
        let send =
            async || self.client.complete_job(self.job_id, completion).with_response_type::<IgnoredAny>().send().await;
        retry_until_answered(NO_TIMEOUT, send).await.map(drop)
    }

    pub async fn release_job(self, progress: &Progress) -> Result<(), ClientError> {
        let send =
            async || self.client.release_job(self.job_id, progress).with_response_type::<IgnoredAny>().send().await;
        retry_until_answered(NO_TIMEOUT, send).await.map(drop)
    }

    fn to_repository_ref(self, repository: Option<&str>) -> RepositoryRef {
        RepositoryRef { epoch: self.epoch, repository: repository.map(str::to_owned) }
    }

    fn to_lease_ref(self) -> LeaseRef {
        LeaseRef { epoch: self.epoch }
    }
}

/// Repeats `call` with exponential backoff until the server answers or `retry_timeout` elapses.
pub async fn retry_until_answered<T>(
    retry_timeout: Duration,
    call: impl AsyncFn() -> Result<T, ClientError>,
) -> Result<T, ClientError> {
    let mut last_error = "the server did not answer in time".to_owned();
    let attempts = (|| call())
        .retry(build_backoff())
        .when(is_retryable)
        .notify(|error: &ClientError, _| last_error = error.to_string());
    let result = tokio::time::timeout(retry_timeout, attempts).await;
    result.unwrap_or(Err(ClientError::Unreachable(last_error)))
}

/// Repeats `call` with exponential backoff while the server is unreachable. Any response is final, even a 5xx.
pub async fn retry_while_unreachable<T>(call: impl AsyncFn() -> Result<T, ClientError>) -> Result<T, ClientError> {
    (|| call()).retry(build_backoff()).when(|error| matches!(error, ClientError::Unreachable(_))).await
}

fn build_backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(MIN_RETRY_DELAY).with_max_delay(MAX_RETRY_DELAY).without_max_times()
}

/// Some proxies answer 404, without a problem document, while the server behind them is down.
pub fn is_retryable(error: &ClientError) -> bool {
    error.is_retryable() || matches!(error, ClientError::Status { status: 404, has_problem_document: false, .. })
}
