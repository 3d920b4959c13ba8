//! Request bodies as bytes or as parsed JSON. These extractors must follow one that authenticates the caller.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use beckon_domain::util::json::exceeds_depth;
use beckon_domain::util::validation::parse;
use beckon_engine::Error;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::body::{AUTHENTICATED_POOL, read_body};
use crate::json_memory::JsonMemoryPermits;
use crate::problem::{ApiResult, Problem};
use crate::routing::SharedEngine;

/// A stored value is nested a few levels deeper, and must stay within the parser's limit of 128 to be read back.
const MAX_JSON_DEPTH: usize = 100;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A decoded body of at most `MAX_BYTES`.
pub struct LimitedBytes<const MAX_BYTES: usize>(pub Bytes);

impl<const MAX_BYTES: usize> FromRequest<SharedEngine> for LimitedBytes<MAX_BYTES> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &SharedEngine) -> ApiResult<Self> {
        let (parts, body) = request.into_parts();
        Ok(Self(read_body(&parts.headers, body, MAX_BYTES, &AUTHENTICATED_POOL).await?.decoded))
    }
}

/// Like [`LimitedBytes`], and also reserves the memory to parse the body as JSON until the handler returns.
pub struct JsonBytes<const MAX_BYTES: usize>(pub Bytes);

impl<const MAX_BYTES: usize> FromRequest<SharedEngine> for JsonBytes<MAX_BYTES> {
    type Rejection = Problem;

    async fn from_request(mut request: Request, engine: &SharedEngine) -> ApiResult<Self> {
        let permits: JsonMemoryPermits =
            request.extensions_mut().remove().expect("the route has `with_json_memory_limit`");
        let LimitedBytes(bytes) = LimitedBytes::<MAX_BYTES>::from_request(request, engine).await?;
        permits.acquire_for(&bytes).await?;
        Ok(Self(bytes))
    }
}

/// A JSON body of at most `MAX_BYTES`, regardless of its `Content-Type`. An empty body is read as `{}`.
pub struct JsonBody<T, const MAX_BYTES: usize = { 1 << 20 }>(pub T);

impl<T: DeserializeOwned, const MAX_BYTES: usize> FromRequest<SharedEngine> for JsonBody<T, MAX_BYTES> {
    type Rejection = Problem;

    async fn from_request(request: Request, engine: &SharedEngine) -> ApiResult<Self> {
        let JsonBytes(bytes) = JsonBytes::<MAX_BYTES>::from_request(request, engine).await?;
        Ok(Self(parse(parse_json(&bytes)?)?))
    }
}

fn parse_json(body: &[u8]) -> Result<Value, Error> {
    if exceeds_depth(body, MAX_JSON_DEPTH) {
        return Err(Error::Malformed(format!("the body nests deeper than {MAX_JSON_DEPTH} levels")));
    }
    match body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii() {
        [] => Ok(Value::Object(Default::default())),
        json => {
            serde_json::from_slice(json).map_err(|error| Error::Malformed(format!("the body is not JSON: {error}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_blank_body_is_an_empty_object_and_a_byte_order_mark_is_ignored() {
        assert_eq!(parse_json(b" \n").unwrap(), json!({}));
        assert_eq!(parse_json(b"\xef\xbb\xbf{\"a\": 1}").unwrap(), json!({"a": 1}));
        assert!(matches!(parse_json(b"a=1"), Err(Error::Malformed(_))));
    }

    #[test]
    fn nesting_is_accepted_up_to_the_limit() {
        let build_nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse_json(build_nested(MAX_JSON_DEPTH).as_bytes()).is_ok());
        assert!(parse_json(build_nested(MAX_JSON_DEPTH + 1).as_bytes()).is_err());
    }
}
