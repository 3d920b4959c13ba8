//! The interface between the client and whatever carries its requests: HTTP, or a router in the same process.

use std::time::Duration;

use async_trait::async_trait;
use beckon_net::Method;
use bytes::Bytes;

use super::error::ClientError;

#[async_trait]
pub trait Transport: Send + Sync {
    /// Adds the credentials and sends `request`. A response with an error status is `Ok`.
    async fn send(&self, request: ApiRequest) -> Result<ApiResponse, ClientError>;

    /// Names the server in error messages.
    fn describe_server(&self) -> &str {
        "the API"
    }
}

#[derive(Clone)]
pub struct ApiRequest {
    pub method: Method,
    /// URL-encoded, such as `/v1/jobs?limit=5`.
    pub path_and_query: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<RequestBody>,
    /// Overrides the transport's default.
    pub timeout: Option<Duration>,
}

#[derive(Clone)]
pub struct RequestBody {
    pub content_type: &'static str,
    pub bytes: Bytes,
}

#[derive(Clone)]
pub struct ApiResponse {
    pub status: u16,
    pub body: Bytes,
}
