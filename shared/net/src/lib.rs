//! The outbound HTTP client. It follows no redirects, ignores proxy settings, and checks each address before
//! connecting.

mod address_policy;
mod response_buffer;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use address_policy::check_url;
use bytes::Bytes;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HeaderMap, RETRY_AFTER};
pub use reqwest::{Method, RequestBuilder, StatusCode, Url};

use crate::response_buffer::{ResponseBuffer, ResponseMemory};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Rejected(String),
    /// The request was not sent.
    #[error("could not connect: {0}")]
    Unreachable(String),
    /// The server may have processed the request.
    #[error("no complete response: {0}")]
    NoResponse(String),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        // The URL can contain a secret. The root cause is the most specific description of the failure.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let root = causes.last().unwrap_or(&error);
        match root.downcast_ref::<Self>() {
            Some(policy_error) => policy_error.clone(),
            None if error.is_builder() => Self::Rejected(root.to_string()),
            None if error.is_connect() => Self::Unreachable(root.to_string()),
            None => Self::NoResponse(root.to_string()),
        }
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Response {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Parses `Retry-After` as seconds, the form that providers send.
    pub fn get_retry_after(&self) -> Option<Duration> {
        self.get_header(RETRY_AFTER.as_str())?.trim().parse().ok().map(Duration::from_secs)
    }
}

#[derive(Clone, Default)]
pub struct Client {
    /// Built on first use: loading certificates costs time and memory, and a process that only receives never needs
    /// them.
    inner: Arc<OnceLock<Result<reqwest::Client, Error>>>,
    response_memory: ResponseMemory,
}

impl Client {
    fn get_or_build_client(&self) -> Result<&reqwest::Client, Error> {
        let build = || {
            reqwest::Client::builder()
                .user_agent(concat!("beckon/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy()
                .dns_resolver(CheckingResolver)
                .connect_timeout(REQUEST_TIMEOUT / 2)
                .timeout(REQUEST_TIMEOUT)
                .build()
        };
        self.inner.get_or_init(|| Ok(build()?)).as_ref().map_err(Error::clone)
    }

    pub fn build_request(&self, method: Method, url: &str) -> Result<RequestBuilder, Error> {
        check_url(url)?;
        Ok(self.get_or_build_client()?.request(method, url))
    }

    /// Sends `request` once. A GET that fails without timing out, as on a connection that the peer has closed, is
    /// retried once.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let mut response = execute_request(request).await?;
        let mut body = ResponseBuffer::new(&self.response_memory, response.content_length())?;
        while let Some(chunk) = response.chunk().await? {
            body.append(&chunk)?;
        }
        Ok(Response {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: Bytes::from_owner(body),
        })
    }

    /// Like [`Self::send`], for a body of any size, of which only the last `max_bytes` are kept.
    pub async fn send_keeping_tail(&self, request: RequestBuilder, max_bytes: usize) -> Result<Response, Error> {
        let mut response = execute_request(request).await?;
        let mut tail = VecDeque::<u8>::new();
        while let Some(chunk) = response.chunk().await? {
            tail.extend(&chunk[..]);
            tail.drain(..tail.len().saturating_sub(max_bytes));
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Response { status: response.status(), headers, body: Vec::from(tail).into() })
    }
}

async fn execute_request(request: RequestBuilder) -> Result<reqwest::Response, Error> {
    let (client, request) = request.build_split();
    let request = request?;
    let retry = (request.method() == Method::GET).then(|| request.try_clone()).flatten();
    match (client.execute(request).await, retry) {
        (Err(error), Some(retry)) if !error.is_timeout() => Ok(client.execute(retry).await?),
        (response, _) => Ok(response?),
    }
}

/// A DNS resolver that applies the address policy to the addresses it returns, which are the ones connected to.
struct CheckingResolver;

impl Resolve for CheckingResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| address_policy::check_address(address.ip()))?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}
