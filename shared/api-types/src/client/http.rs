//! The HTTP transport, which the CLI, the MCP server and the runner use.

use std::time::Duration;

use async_trait::async_trait;

use super::Client;
use super::error::ClientError;
use super::transport::{ApiRequest, ApiResponse, Transport};

/// Longer than the server's longest poll.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(35);

pub type HttpClient = Client<HttpTransport>;

#[derive(Clone)]
pub struct HttpTransport {
    net_client: beckon_net::Client,
    base_url: String,
    token: String,
}

impl HttpClient {
    pub fn new(base_url: &str, token: &str) -> Self {
        Self::from_transport(HttpTransport {
            net_client: beckon_net::Client::default(),
            base_url: base_url.trim().trim_end_matches('/').to_owned(),
            token: token.trim().to_owned(),
        })
    }

    /// A client with another token and the same connection pool.
    pub fn with_token(&self, token: &str) -> Self {
        Self::from_transport(HttpTransport { token: token.to_owned(), ..self.transport.clone() })
    }

    /// The server's URL, without a trailing slash.
    pub fn get_base_url(&self) -> &str {
        &self.transport.base_url
    }

    pub fn get_token(&self) -> &str {
        &self.transport.token
    }

    /// The underlying client, for requests that must not carry the token.
    pub fn get_net_client(&self) -> &beckon_net::Client {
        &self.transport.net_client
    }
}

impl HttpTransport {
    fn convert_error(&self, error: &beckon_net::Error) -> ClientError {
        let base_url = &self.base_url;
        match error {
            beckon_net::Error::Rejected(reason) => ClientError::InvalidRequest(format!(
                "cannot call {base_url}: {reason}; check BECKON_URL and BECKON_TOKEN"
            )),
            _ => ClientError::Unreachable(format!("{base_url}: {error}")),
        }
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn send(&self, request: ApiRequest) -> Result<ApiResponse, ClientError> {
        let url = format!("{}{}", self.base_url, request.path_and_query);
        let builder =
            self.net_client.build_request(request.method, &url).map_err(|error| self.convert_error(&error))?;
        let mut builder = builder.bearer_auth(&self.token).timeout(request.timeout.unwrap_or(DEFAULT_TIMEOUT));
        for (name, value) in request.headers {
            builder = builder.header(name, value);
        }
        if let Some(body) = request.body {
            builder = builder.header("content-type", body.content_type).body(body.bytes);
        }
        let response = self.net_client.send(builder).await.map_err(|error| self.convert_error(&error))?;
        Ok(ApiResponse { status: response.status.as_u16(), body: response.body })
    }

    fn describe_server(&self) -> &str {
        &self.base_url
    }
}
