//! Buffers a response body within a limit on its size and a limit on the total for all responses in progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Error;

const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_TOTAL_BYTES: usize = 48 << 20;
/// This many bytes of each response are excluded from the total, so that small responses succeed while large ones
/// exhaust it.
const UNCOUNTED_BYTES: usize = 256 << 10;

/// The number of bytes reserved by a client's responses.
pub type ResponseMemory = Arc<AtomicUsize>;

pub struct ResponseBuffer {
    bytes: Vec<u8>,
    declared_size: Option<usize>,
    reserved_bytes: usize,
    memory: ResponseMemory,
}

impl ResponseBuffer {
    pub fn new(memory: &ResponseMemory, content_length: Option<u64>) -> Result<Self, Error> {
        let declared_size = content_length.map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        check_size(declared_size.unwrap_or(0))?;
        Ok(Self { bytes: Vec::new(), declared_size, reserved_bytes: 0, memory: memory.clone() })
    }

    pub fn append(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let length = self.bytes.len() + chunk.len();
        check_size(length)?;
        if length > self.bytes.capacity() {
            let capacity = (2 * length).min(self.declared_size.unwrap_or(MAX_RESPONSE_BYTES)).max(length);
            let growth = capacity.saturating_sub(UNCOUNTED_BYTES) - self.reserved_bytes;
            let reserve = |total: usize| Some(total + growth).filter(|total| *total <= MAX_TOTAL_BYTES);
            self.memory.try_update(Ordering::Relaxed, Ordering::Relaxed, reserve).map_err(|_| {
                Error::NoResponse(format!(
                    "responses in progress have reached the memory limit of {} MiB",
                    MAX_TOTAL_BYTES >> 20
                ))
            })?;
            self.reserved_bytes += growth;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

fn check_size(size: usize) -> Result<(), Error> {
    (size <= MAX_RESPONSE_BYTES)
        .ok_or_else(|| Error::NoResponse(format!("the response is over {MAX_RESPONSE_BYTES} bytes")))
}

impl AsRef<[u8]> for ResponseBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for ResponseBuffer {
    fn drop(&mut self) {
        self.memory.fetch_sub(self.reserved_bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_responses_share_a_total_that_small_ones_bypass() {
        let memory = ResponseMemory::default();
        let receive = |size: usize| {
            let mut buffer = ResponseBuffer::new(&memory, None)?;
            buffer.append(&vec![0; size]).map(|()| buffer)
        };
        assert!(receive(MAX_RESPONSE_BYTES + 1).is_err_and(|error| error.to_string().contains("the response is over")));
        let in_progress = [(); 3].map(|()| receive(MAX_RESPONSE_BYTES).unwrap());
        assert!(receive(1 << 20).is_err_and(|error| error.to_string().contains("memory limit of 48 MiB")));
        assert!(receive(100_000).is_ok());
        drop(in_progress);
        assert!(receive(MAX_RESPONSE_BYTES).is_ok());
    }
}
