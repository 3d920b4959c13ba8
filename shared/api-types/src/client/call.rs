//! One request to the API: building it, sending it and decoding its response.

use std::marker::PhantomData;
use std::time::Duration;

use beckon_domain::util::text::to_single_line;
use beckon_net::{Method, StatusCode};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::ClientError;
use super::transport::{ApiRequest, ApiResponse, RequestBody, Transport};
use crate::lenient::parse_leniently;

const ESCAPED_IN_PATH_SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b':');
const MAX_ERROR_DETAIL_LENGTH: usize = 2000;

/// A request whose response has the type `R`. Nothing is sent until one of the `send` methods is awaited.
#[must_use]
pub struct Call<'a, R> {
    transport: &'a dyn Transport,
    request: ApiRequest,
    /// The first error from building the request. Sending returns it.
    error: Option<ClientError>,
    response_type: PhantomData<fn() -> R>,
}

/// The response type of a route that does not return JSON. Use [`Call::send_bytes`].
pub enum Binary {}

pub struct TypedAndJson<R> {
    pub typed: R,
    /// The response as served, including the fields that `R` does not have.
    pub json: Value,
}

impl<'a, R> Call<'a, R> {
    pub(crate) fn new(transport: &'a dyn Transport, method: Method, path: String) -> Self {
        // Some proxies reject a POST that has no `Content-Length`.
        let body = (method == Method::POST).then(|| build_json_body(Bytes::from_static(b"{}")));
        let request = ApiRequest { method, path_and_query: path, headers: Vec::new(), body, timeout: None };
        Self { transport, request, error: None, response_type: PhantomData }
    }

    /// Replaces `{name}` in the path with `value`, which cannot add or remove a path segment.
    pub(crate) fn with_path_parameter(mut self, name: &str, value: &str) -> Self {
        if ["", ".", ".."].contains(&value) {
            return self.with_error(format!("`{value}` is not a valid value for `{name}`"));
        }
        let encoded = utf8_percent_encode(value, ESCAPED_IN_PATH_SEGMENT).to_string();
        self.request.path_and_query = self.request.path_and_query.replace(&format!("{{{name}}}"), &encoded);
        self
    }

    /// Appends the fields of `query` that are not null.
    pub fn with_query(mut self, query: &impl Serialize) -> Self {
        let Ok(Value::Object(fields)) = serde_json::to_value(query) else {
            return self.with_error("the query parameters must serialize to an object".to_owned());
        };
        for (name, value) in fields {
            let text = match value {
                Value::Null => continue,
                Value::String(text) => text,
                other => other.to_string(),
            };
            let pair = url::form_urlencoded::Serializer::new(String::new()).append_pair(&name, &text).finish();
            let path = &mut self.request.path_and_query;
            path.push(if path.contains('?') { '&' } else { '?' });
            path.push_str(&pair);
        }
        self
    }

    /// Sets or replaces the JSON body. Pass a user's input as a `Value` to have the server validate it.
    pub fn with_body(mut self, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(json) => self.request.body = Some(build_json_body(json.into())),
            Err(error) => return self.with_error(format!("cannot serialize the request body: {error}")),
        }
        self
    }

    pub(crate) fn with_bytes(mut self, bytes: Bytes) -> Self {
        self.request.body = Some(RequestBody { content_type: "application/octet-stream", bytes });
        self
    }

    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout = Some(timeout);
        self
    }

    /// With `Some`, the server applies the request only if the resource still has this `version`.
    pub fn with_if_match(mut self, version: Option<impl ToString>) -> Self {
        self.request.headers.extend(version.map(|version| ("if-match", version.to_string())));
        self
    }

    /// With `Some`, the server applies requests with the same `key` only once.
    pub fn with_idempotency_key(mut self, key: Option<impl ToString>) -> Self {
        self.request.headers.extend(key.map(|key| ("idempotency-key", key.to_string())));
        self
    }

    /// Decodes the response as `U` instead of `R`.
    pub fn with_response_type<U>(self) -> Call<'a, U> {
        Call { transport: self.transport, request: self.request, error: self.error, response_type: PhantomData }
    }

    fn with_error(mut self, message: String) -> Self {
        self.error.get_or_insert(ClientError::InvalidRequest(message));
        self
    }

    pub fn get_method(&self) -> &Method {
        &self.request.method
    }

    /// The path and query after `/v1/`, as [`super::Client::call_path`] takes them.
    pub fn get_relative_path(&self) -> &str {
        let path = &self.request.path_and_query;
        path.strip_prefix("/v1/").unwrap_or(path)
    }

    /// Returns the response body, unparsed.
    pub async fn send_bytes(self) -> Result<Bytes, ClientError> {
        match self.error {
            Some(error) => Err(error),
            None => send_request(self.transport, self.request).await,
        }
    }

    /// Returns the response as served. An empty body is null.
    pub async fn send_json(self) -> Result<Value, ClientError> {
        self.with_response_type().send().await
    }
}

impl<R: DeserializeOwned> Call<'_, R> {
    /// Returns the decoded response. Unknown fields are ignored.
    pub async fn send(self) -> Result<R, ClientError> {
        let transport = self.transport;
        decode_body(transport, &self.send_bytes().await?)
    }

    pub async fn send_typed_and_json(self) -> Result<TypedAndJson<R>, ClientError> {
        let transport = self.transport;
        let body = self.send_bytes().await?;
        Ok(TypedAndJson { typed: decode_body(transport, &body)?, json: decode_body(transport, &body)? })
    }
}

impl<R> Clone for Call<'_, R> {
    fn clone(&self) -> Self {
        Self { request: self.request.clone(), error: self.error.clone(), ..*self }
    }
}

fn build_json_body(bytes: Bytes) -> RequestBody {
    RequestBody { content_type: "application/json", bytes }
}

async fn send_request(transport: &dyn Transport, request: ApiRequest) -> Result<Bytes, ClientError> {
    let response = transport.send(request).await?;
    if (200..300).contains(&response.status) { Ok(response.body) } else { Err(decode_error(transport, &response)) }
}

fn decode_error(transport: &dyn Transport, response: &ApiResponse) -> ClientError {
    #[derive(serde::Deserialize)]
    struct ProblemFields {
        detail: String,
        field: Option<String>,
    }

    let status = response.status;
    if let Ok(ProblemFields { detail, field }) = serde_json::from_slice(&response.body) {
        let detail = to_single_line(&detail, MAX_ERROR_DETAIL_LENGTH);
        return ClientError::Status { status, detail, field, has_problem_document: true };
    }
    let status_text = StatusCode::from_u16(status).map_or_else(|_| status.to_string(), |code| code.to_string());
    let detail = format!("{} answered {status_text}; is that Beckon's address?", transport.describe_server());
    ClientError::Status { status, detail, field: None, has_problem_document: false }
}

fn decode_body<R: DeserializeOwned>(transport: &dyn Transport, body: &[u8]) -> Result<R, ClientError> {
    parse_leniently(if body.is_empty() { b"null" } else { body }).map_err(|error| {
        ClientError::InvalidResponse(format!("{} sent an unexpected response: {error}", transport.describe_server()))
    })
}
