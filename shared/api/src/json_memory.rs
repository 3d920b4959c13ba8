//! Bounds the memory of parsed JSON bodies, which handlers hold until they respond.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use beckon_domain::util::json::{MAX_TREE_BYTES, estimate_tree_size};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::problem::{ApiResult, Problem};

/// A tree up to this size takes no permits.
const UNCOUNTED_TREE_BYTES: usize = 128 << 10;
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);

/// One permit is one byte, by [`estimate_tree_size`].
static JSON_MEMORY: Semaphore = Semaphore::const_new(MAX_TREE_BYTES);

/// A request extension that keeps the permits after the extractor has returned.
#[derive(Clone, Default)]
pub struct JsonMemoryPermits(Arc<OnceLock<SemaphorePermit<'static>>>);

/// Middleware that releases a request's permits when its handler returns.
pub async fn hold_json_memory_permits(mut request: Request, next: Next) -> Response {
    let permits = JsonMemoryPermits::default();
    request.extensions_mut().insert(permits.clone());
    next.run(request).await
}

impl JsonMemoryPermits {
    /// Waits until there is memory to parse `json`.
    pub async fn acquire_for(&self, json: &[u8]) -> ApiResult<()> {
        let tree_bytes = estimate_tree_size(json);
        let limit_mib = MAX_TREE_BYTES >> 20;
        if tree_bytes > MAX_TREE_BYTES {
            let detail = format!(
                "the body has too many values: parsing it would take {} MiB of memory, \
                 and the limit is {limit_mib} MiB",
                tree_bytes.div_ceil(1 << 20)
            );
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        if tree_bytes > UNCOUNTED_TREE_BYTES {
            let Ok(Ok(permit)) = tokio::time::timeout(WAIT_TIMEOUT, JSON_MEMORY.acquire_many(tree_bytes as u32)).await
            else {
                let detail = format!(
                    "parsed requests have reached the memory limit of {limit_mib} MiB; send this request again"
                );
                return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
            };
            let _ = self.0.set(permit);
        }
        Ok(())
    }
}
