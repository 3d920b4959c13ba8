//! The typed client's transport that calls the API's router directly, with a session as the bearer token.

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, header};
use beckon_api_types::client::{ApiRequest, ApiResponse, ClientError, Transport};
use tower::ServiceExt;

pub struct InProcessTransport {
    pub router: Router,
    pub session: String,
}

#[async_trait]
impl Transport for InProcessTransport {
    async fn send(&self, request: ApiRequest) -> Result<ApiResponse, ClientError> {
        let mut builder = Request::builder()
            .method(request.method)
            .uri(request.path_and_query)
            .header(header::AUTHORIZATION, format!("Bearer {}", self.session));
        for (name, value) in request.headers {
            builder = builder.header(name, value);
        }
        let http_request = match request.body {
            Some(body) => builder.header(header::CONTENT_TYPE, body.content_type).body(Body::from(body.bytes)),
            None => builder.body(Body::empty()),
        };
        let http_request = http_request
            .map_err(|error| ClientError::InvalidRequest(format!("cannot build the API request: {error}")))?;
        let Ok(response) = self.router.clone().oneshot(http_request).await;
        let status = response.status().as_u16();
        let body = to_bytes(response.into_body(), usize::MAX).await;
        Ok(ApiResponse { status, body: body.map_err(|error| ClientError::Unreachable(error.to_string()))? })
    }
}
