//! Reads request bodies within limits on size, time and total memory. Every route that takes a body uses this.

mod encoding;
mod pool;

use std::pin::Pin;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::time::{Instant, timeout, timeout_at};

use self::encoding::ContentEncoding;
use self::pool::{BodyPool, PoolFull, Reservation};
use crate::problem::{ApiResult, Problem};

/// For bodies that are read before their sender is authenticated: webhooks and the console's forms.
pub static PUBLIC_POOL: BodyPool = BodyPool::new(64 << 20);
/// For bodies that are read after a token has been checked.
pub static AUTHENTICATED_POOL: BodyPool = BodyPool::new(64 << 20);

/// A body up to this size bypasses the pools. The connection limit bounds the total of those.
const UNPOOLED_BYTES: usize = 32 << 10;
/// The longest wait for the next bytes of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// After the first [`READ_TIMEOUT`], a body must have arrived at this average rate.
const MIN_BYTES_PER_SECOND: usize = 4096;
/// How long a rejected body is read and discarded. Many clients report a connection reset instead of an early response.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(3);

pub struct RequestBody {
    pub decoded: Bytes,
    /// The bytes as they were sent, if they had a `Content-Encoding`.
    pub encoded: Option<Bytes>,
}

/// Reads and decodes `body`. `max_bytes` applies both before and after decoding.
pub async fn read_body(
    headers: &HeaderMap,
    mut body: Body,
    max_bytes: usize,
    pool: &'static BodyPool,
) -> ApiResult<RequestBody> {
    let declared_size = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    if declared_size.is_some_and(|size| size > 4 * max_bytes) {
        return Err(build_too_large_problem(max_bytes));
    }
    let result = match ContentEncoding::from_headers(headers) {
        Err(problem) => Err(problem),
        Ok(_) if declared_size.is_some_and(|size| size > max_bytes) => Err(build_too_large_problem(max_bytes)),
        Ok(encoding) => {
            let buffer = BodyBuffer::new(pool, max_bytes, declared_size);
            receive_bytes(&mut body, buffer).await.map(|received| (received, encoding))
        }
    };
    match result {
        Ok((decoded, None)) => Ok(RequestBody { decoded, encoded: None }),
        Ok((encoded, Some(encoding))) => {
            let decoded = decode_bytes(&encoded, encoding, BodyBuffer::new(pool, max_bytes, None))?;
            Ok(RequestBody { decoded, encoded: Some(encoded) })
        }
        Err(problem) if problem.get_status() == StatusCode::REQUEST_TIMEOUT => Err(problem),
        Err(problem) => {
            let discard = async { while let Ok(Some(_)) = read_chunk(&mut body).await {} };
            let _ = timeout(DISCARD_TIMEOUT, discard).await;
            Err(problem)
        }
    }
}

/// For routes outside this crate: returns `request` with its body decoded and in memory, or the error response.
pub async fn buffer_request(request: Request, max_bytes: usize) -> Result<Request, Box<Response>> {
    let (mut parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, max_bytes, &PUBLIC_POOL).await.map_err(IntoResponse::into_response)?;
    parts.headers.remove(header::CONTENT_ENCODING);
    Ok(Request::from_parts(parts, body.decoded.into()))
}

/// `None` at the end of the body. Trailers give an empty chunk.
async fn read_chunk(body: &mut Body) -> ApiResult<Option<Bytes>> {
    let frame = std::future::poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).await.transpose();
    let frame =
        frame.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("could not read the body: {error}")));
    Ok(frame?.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn receive_bytes(body: &mut Body, mut buffer: BodyBuffer) -> ApiResult<Bytes> {
    let started_at = Instant::now();
    loop {
        let earned_time = Duration::from_secs((buffer.bytes.len() / MIN_BYTES_PER_SECOND) as u64);
        let deadline = Instant::now().min(started_at + earned_time) + READ_TIMEOUT;
        let next_chunk = timeout_at(deadline, read_chunk(body));
        let chunk = match &buffer.reservation {
            None => next_chunk.await,
            Some(reservation) => tokio::select! {
                chunk = next_chunk => chunk,
                () = reservation.wait_for_eviction() => return Err(buffer.build_pool_problem(PoolFull)),
            },
        };
        match chunk.map_err(|_| build_timeout_problem(buffer.bytes.len()))?? {
            // A typical webhook arrives in one chunk, which is not copied.
            Some(chunk) if Some(chunk.len()) == buffer.declared_size && chunk.len() <= UNPOOLED_BYTES => {
                return Ok(chunk);
            }
            Some(chunk) => buffer.append(&chunk)?,
            None => return buffer.finish(),
        }
    }
}

fn decode_bytes(encoded: &[u8], encoding: ContentEncoding, mut buffer: BodyBuffer) -> ApiResult<Bytes> {
    let mut decoder = encoding.create_decoder(encoded);
    let mut chunk = vec![0; UNPOOLED_BYTES];
    loop {
        match decoder.read(&mut chunk) {
            Ok(0) => return buffer.finish(),
            Ok(length) => buffer.append(&chunk[..length])?,
            Err(error) => {
                let detail =
                    format!("Content-Encoding is {}, but the body cannot be decoded: {error}", encoding.get_name());
                return Err(Problem::new(StatusCode::BAD_REQUEST, detail));
            }
        }
    }
}

fn build_too_large_problem(max_bytes: usize) -> Problem {
    let limit =
        if max_bytes >= 1 << 20 { format!("{} MiB", max_bytes >> 20) } else { format!("{} KiB", max_bytes >> 10) };
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit}"))
}

fn build_timeout_problem(received_bytes: usize) -> Problem {
    let detail = format!(
        "the body timed out after {received_bytes} bytes; send at least {MIN_BYTES_PER_SECOND} bytes a second, \
         with no pause of {} s",
        READ_TIMEOUT.as_secs()
    );
    Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
}

/// A growing buffer whose capacity is reserved in a pool before it is allocated.
struct BodyBuffer {
    bytes: Vec<u8>,
    reservation: Option<Reservation>,
    pool: &'static BodyPool,
    max_bytes: usize,
    declared_size: Option<usize>,
}

impl BodyBuffer {
    fn new(pool: &'static BodyPool, max_bytes: usize, declared_size: Option<usize>) -> Self {
        Self { bytes: Vec::new(), reservation: None, pool, max_bytes, declared_size }
    }

    fn append(&mut self, chunk: &[u8]) -> ApiResult<()> {
        let length = self.bytes.len() + chunk.len();
        if length > self.max_bytes {
            return Err(build_too_large_problem(self.max_bytes));
        }
        if length > self.bytes.capacity() {
            // Memory follows the bytes received, since declaring a size costs a client nothing.
            let grown = if length <= UNPOOLED_BYTES { UNPOOLED_BYTES } else { 4 * length };
            let capacity = grown.min(self.declared_size.unwrap_or(self.max_bytes)).max(length);
            if capacity > UNPOOLED_BYTES {
                let reserved_bytes = if self.reservation.is_some() { self.bytes.capacity() } else { 0 };
                let reservation = self.reservation.get_or_insert_with(|| self.pool.create_reservation());
                let growth = reservation.grow(capacity - reserved_bytes, self.declared_size.unwrap_or(capacity));
                growth.map_err(|full| self.build_pool_problem(full))?;
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// The reservation lasts as long as the returned bytes.
    fn finish(self) -> ApiResult<Bytes> {
        let Some(reservation) = &self.reservation else { return Ok(self.bytes.into()) };
        reservation.mark_complete().map_err(|full| self.build_pool_problem(full))?;
        Ok(Bytes::from_owner(self))
    }

    fn build_pool_problem(&self, _: PoolFull) -> Problem {
        let detail = format!(
            "request bodies in progress have reached the memory limit of {} MiB; send this request again",
            self.pool.capacity >> 20
        );
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

impl AsRef<[u8]> for BodyBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    const MAX_BYTES: usize = 1024;

    async fn read_encoded(encoding: &str, mut encoder: impl Read) -> Result<Bytes, StatusCode> {
        let mut encoded = Vec::new();
        encoder.read_to_end(&mut encoded).unwrap();
        let headers = HeaderMap::from_iter([(header::CONTENT_ENCODING, encoding.parse().unwrap())]);
        let result = read_body(&headers, encoded.into(), MAX_BYTES, &PUBLIC_POOL).await;
        result.map(|body| body.decoded).map_err(|problem| problem.get_status())
    }

    #[tokio::test]
    async fn gzip_and_deflate_with_or_without_zlib_framing_are_decoded() {
        let text: &[u8] = b"{\"event\": 1}";
        assert_eq!(read_encoded("GZIP", GzEncoder::new(text, Compression::fast())).await.unwrap(), text);
        assert_eq!(read_encoded("deflate", ZlibEncoder::new(text, Compression::fast())).await.unwrap(), text);
        assert_eq!(read_encoded("deflate", DeflateEncoder::new(text, Compression::fast())).await.unwrap(), text);
        assert_eq!(read_encoded("identity", text).await.unwrap(), text);
        assert_eq!(read_encoded("gzip", text).await, Err(StatusCode::BAD_REQUEST));
        assert_eq!(read_encoded("gzip, gzip", text).await, Err(StatusCode::UNSUPPORTED_MEDIA_TYPE));
    }

    #[tokio::test]
    async fn the_size_limit_applies_after_decoding() {
        let compress_zeros = |length| GzEncoder::new(std::io::repeat(0).take(length as u64), Compression::fast());
        assert!(read_encoded("gzip", compress_zeros(MAX_BYTES)).await.is_ok());
        assert_eq!(read_encoded("gzip", compress_zeros(MAX_BYTES + 1)).await, Err(StatusCode::PAYLOAD_TOO_LARGE));
    }
}
