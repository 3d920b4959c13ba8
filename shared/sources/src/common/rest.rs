//! Sends JSON requests, and maps HTTP status codes to [`CallError`].

use beckon_domain::util::text;
use beckon_net::{Client, RequestBuilder, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use super::json::{self, JsonExt};
use crate::error::{CallError, CallResult};

const ENCODED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');

/// Classifies an unsuccessful `response`. A client whose provider deviates from this matches those statuses first.
pub fn classify_error(response: &Response, message: String) -> CallError {
    let retry_after = response.get_retry_after();
    match response.status.as_u16() {
        300..=399 => CallError::Rejected(format!(
            "{message}, a redirect; the resource may have moved, or the connection's url is wrong"
        )),
        401 => CallError::Unauthorized(message),
        404 | 410 => CallError::NotFound(message),
        408 | 409 | 429 | 529 => CallError::Retryable { message, retry_after },
        503 if retry_after.is_some() => CallError::Retryable { message, retry_after },
        500.. => CallError::UnknownOutcome(message),
        _ => CallError::Rejected(message),
    }
}

pub fn with_json_body(request: RequestBuilder, body: Option<impl Serialize>) -> RequestBuilder {
    match body {
        Some(body) => request.json(&body),
        None => request,
    }
}

/// Sends `request` and parses the response. `provider` is the name used in error messages.
pub async fn send(net: &Client, provider: &str, request: RequestBuilder) -> CallResult<Value> {
    parse_response(provider, &net.send(request).await?)
}

/// Returns the JSON body of a successful `response`, or else an error that quotes the provider's message.
pub fn parse_response(provider: &str, response: &Response) -> CallResult<Value> {
    match response.status.as_u16() {
        200..300 if response.body.is_empty() => Ok(Value::Null),
        200..300 => json::parse_response(&response.body).map_err(|cause| invalid_json_error(provider, &cause)),
        401 => {
            Err(classify_error(response, format!("{provider} did not accept the credentials; they may have expired")))
        }
        status => {
            let detail = get_error_detail(response).map(|detail| format!(" ({detail})")).unwrap_or_default();
            Err(classify_error(response, format!("{provider} returned {status}{detail}")))
        }
    }
}

/// Like [`parse_response`], for chat and identity providers. Errors never quote the body, and a successful response
/// that is not JSON reads as null.
pub fn parse_lenient_response(provider: &str, response: &Response) -> CallResult<Value> {
    let message = || format!("{provider} returned {}", response.status);
    match response.status.as_u16() {
        200..300 => Ok(json::parse_response(&response.body).unwrap_or_default()),
        // Teams documents both as transient. It cannot list posts, so an unknown outcome would never be retried.
        412 | 503 => Err(CallError::Retryable { message: message(), retry_after: response.get_retry_after() }),
        401 | 408 | 409 | 410 => Err(CallError::Rejected(message())),
        // The post may have been accepted, so repeating it could duplicate it.
        529 => Err(CallError::UnknownOutcome(message())),
        _ => Err(classify_error(response, message())),
    }
}

pub fn invalid_json_error(provider: &str, cause: &str) -> CallError {
    let cause = text::to_single_line(cause, 200);
    CallError::Rejected(format!("the response is not {provider}'s JSON ({cause}); check the connection's url"))
}

/// The provider's own description in an error response.
pub fn get_error_detail(response: &Response) -> Option<String> {
    let body: Value = json::parse_response(&response.body).ok()?;
    let details = ["message", "error_description", "error", "err"].map(|field| body[field].str_or_empty());
    details.into_iter().find(|detail| !detail.is_empty()).map(|detail| text::to_single_line(detail, 300))
}

/// Converts [`CallError::NotFound`] to `None`.
pub fn ignore_not_found<T>(result: CallResult<T>) -> CallResult<Option<T>> {
    match result {
        Err(CallError::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Encodes one path segment or query value.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED_CHARACTERS).to_string()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::{HeaderMap, StatusCode};

    use super::*;

    #[test]
    fn service_unavailable_is_retryable_only_with_retry_after() {
        let classify = |headers| {
            let response = Response { status: StatusCode::SERVICE_UNAVAILABLE, headers, body: Default::default() };
            classify_error(&response, String::new())
        };
        let headers = HeaderMap::from_iter([(http::header::RETRY_AFTER, 7.into())]);
        assert_eq!(classify(headers).retry_after(), Some(Duration::from_secs(7)));
        assert!(matches!(classify(HeaderMap::new()), CallError::UnknownOutcome(_)));
    }

    #[test]
    fn percent_encoding_escapes_separators_and_spaces() {
        assert_eq!(percent_encode("a-b_c.d/e f+g&é"), "a-b_c.d%2Fe%20f%2Bg%26%C3%A9");
    }
}
