//! Accounts for the memory that request bodies hold, across all connections of the process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_engine::lock;
use tokio::sync::Notify;
use tokio::time::Instant;

/// After this long, a body that is still incomplete can be evicted by a body of any size.
const EVICTION_AGE: Duration = Duration::from_secs(1);

/// When it is full, incomplete bodies are evicted, so that clients which never finish sending cannot block others.
pub struct BodyPool {
    pub capacity: usize,
    state: Mutex<PoolState>,
}

struct PoolState {
    reserved_bytes: usize,
    next_id: u64,
    /// Oldest first.
    entries: BTreeMap<u64, Entry>,
}

struct Entry {
    bytes: usize,
    started_at: Instant,
    /// `None` once the body is complete, after which it cannot be evicted.
    eviction: Option<Arc<Notify>>,
}

/// One body's share of a pool, released on drop.
pub struct Reservation {
    pool: &'static BodyPool,
    id: u64,
    eviction: Arc<Notify>,
}

/// The pool has no room for a body, or has evicted it.
#[derive(Debug, PartialEq)]
pub struct PoolFull;

impl BodyPool {
    pub const fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(PoolState { reserved_bytes: 0, next_id: 0, entries: BTreeMap::new() }) }
    }

    pub fn create_reservation(&'static self) -> Reservation {
        let mut state = lock(&self.state);
        let eviction = Arc::new(Notify::new());
        let id = state.next_id;
        state.next_id += 1;
        state.entries.insert(id, Entry { bytes: 0, started_at: Instant::now(), eviction: Some(eviction.clone()) });
        Reservation { pool: self, id, eviction }
    }
}

impl PoolState {
    fn remove_entry(&mut self, id: u64) -> Option<Entry> {
        self.entries.remove(&id).inspect(|entry| self.reserved_bytes -= entry.bytes)
    }
}

impl Reservation {
    /// Adds `bytes`. If the pool is full, evicts incomplete bodies that are larger than `expected_size` or old.
    pub fn grow(&self, bytes: usize, expected_size: usize) -> Result<(), PoolFull> {
        let mut state = lock(&self.pool.state);
        state.entries.get(&self.id).ok_or(PoolFull)?;
        while state.reserved_bytes + bytes > self.pool.capacity {
            let is_evictable = |(id, entry): &(&u64, &Entry)| {
                let is_stalled = **id < self.id && entry.started_at.elapsed() >= EVICTION_AGE;
                **id != self.id && entry.eviction.is_some() && (entry.bytes > expected_size || is_stalled)
            };
            let victim_id = *state.entries.iter().find(is_evictable).ok_or(PoolFull)?.0;
            if let Some(eviction) = state.remove_entry(victim_id).and_then(|victim| victim.eviction) {
                eviction.notify_one();
            }
        }
        state.reserved_bytes += bytes;
        state.entries.entry(self.id).and_modify(|entry| entry.bytes += bytes);
        Ok(())
    }

    pub fn mark_complete(&self) -> Result<(), PoolFull> {
        lock(&self.pool.state).entries.get_mut(&self.id).map(|entry| entry.eviction = None).ok_or(PoolFull)
    }

    pub async fn wait_for_eviction(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.pool.state).remove_entry(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_small_body_evicts_a_larger_incomplete_one_and_never_a_complete_one() {
        static POOL: BodyPool = BodyPool::new(100);
        let [complete, incomplete, small, large] = [(); 4].map(|()| POOL.create_reservation());
        assert_eq!(
            (complete.grow(50, 50), complete.mark_complete(), incomplete.grow(50, 50)),
            (Ok(()), Ok(()), Ok(()))
        );

        assert_eq!(small.grow(10, 10), Ok(()));
        incomplete.wait_for_eviction().await;
        assert_eq!((incomplete.grow(1, 51), small.mark_complete()), (Err(PoolFull), Ok(())));

        assert_eq!(large.grow(45, 45), Err(PoolFull));
        drop(complete);
        assert_eq!(large.grow(45, 45), Ok(()));
    }
}
