//! A concurrency limit and a circuit breaker per destination, so that one that hangs or throttles delays no other.
//!
//! The concurrency limit is per process. The circuit breaker is stored, so it applies to every function of a stack.
//! A refused call fails with [`CallError::Retryable`], which each caller already retries.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_domain::circuit_breaker::{Admission, CircuitBreaker};
use beckon_sources::CallError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::storage::{Db, Record, Txn, keys};
use crate::util::lock;
use crate::{Error, Result};

/// The mail server's destination name. It is not a valid connection name.
pub const MAIL_SERVER: &str = "(mail server)";
const MAX_CONCURRENT_CALLS: usize = 8;
/// Calls in flight or waiting for a permit. Further calls are rejected immediately, which bounds memory.
const MAX_PENDING_CALLS: usize = 256;
const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);

tokio::task_local! {
    static WORKER_PERMIT: Cell<Option<OwnedSemaphorePermit>>;
}

/// Holds `permit` until `future` ends or first calls a destination. From then on the destination's limit bounds it.
pub async fn run_with_worker_permit<T>(permit: OwnedSemaphorePermit, future: impl Future<Output = T>) -> T {
    WORKER_PERMIT.scope(Cell::new(Some(permit)), future).await
}

pub struct CallLimiter {
    db: Db,
    semaphores: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl CallLimiter {
    pub fn new(db: Db) -> Self {
        Self { db, semaphores: Mutex::default() }
    }

    /// Runs `call` under the limits of `destination`, a connection's name or [`MAIL_SERVER`]. Calls must not nest.
    pub async fn call_destination<T, E: Into<Error>>(
        &self,
        destination: &str,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let Some(_permit) = self.acquire_permit(destination).await else {
            let message = format!("{destination} already has {MAX_CONCURRENT_CALLS} calls in flight");
            return Err(CallError::Retryable { message, retry_after: None }.into());
        };
        self.call_with_circuit_breaker(destination, call).await
    }

    pub async fn call_with_circuit_breaker<T, E: Into<Error>>(
        &self,
        destination: &str,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let has_failures = Box::pin(self.admit_call(destination)).await?;
        let result = call.await.map_err(Into::into);
        let update = match &result {
            Err(Error::Provider(error)) if error.is_retryable() => {
                Box::pin(self.record_call_failure(destination, error)).await
            }
            Ok(_) | Err(Error::Provider(_)) if has_failures => Box::pin(self.record_call_success(destination)).await,
            _ => Ok(()),
        };
        // The caller must get the call's result even if the store is down, or it would repeat the call.
        if let Err(error) = update {
            tracing::warn!(destination, %error, "could not update the circuit breaker");
        }
        result
    }

    async fn acquire_permit(&self, destination: &str) -> Option<OwnedSemaphorePermit> {
        let semaphore = lock(&self.semaphores)
            .entry(destination.to_owned())
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)))
            .clone();
        // The map holds one reference, and each pending call another.
        if Arc::strong_count(&semaphore) - 1 > MAX_PENDING_CALLS {
            return None;
        }
        // A queue consumer on AWS and an API request have no worker permit.
        let _ = WORKER_PERMIT.try_with(Cell::take);
        tokio::time::timeout(PERMIT_TIMEOUT, semaphore.acquire_owned()).await.ok()?.ok()
    }

    /// Fails while the circuit is open. Returns whether the destination has recorded failures.
    async fn admit_call(&self, destination: &str) -> Result<bool> {
        self.db
            .transact(async |txn| {
                let Some(mut breaker) = read_breaker(txn, destination).await? else { return Ok(false) };
                match breaker.admit_call(txn.now) {
                    Admission::Allowed => {}
                    Admission::Probe => {
                        breaker.start_probe(txn.now);
                        txn.put(&breaker);
                    }
                    Admission::RefusedUntil(until) => {
                        let message =
                            format!("calls to {destination} are suspended until {until}: {}", breaker.last_error);
                        return Err(CallError::Retryable { message, retry_after: Some(until.since(txn.now)) }.into());
                    }
                }
                Ok(true)
            })
            .await
    }

    async fn record_call_failure(&self, destination: &str, error: &CallError) -> Result<()> {
        self.db
            .transact(async |txn| {
                let stored = read_breaker(txn, destination).await?;
                let mut breaker = stored.unwrap_or_else(|| CircuitBreaker::new(destination));
                breaker.record_failure(&error.to_string(), error.retry_after(), txn.now);
                txn.put(&breaker);
                Ok(())
            })
            .await
    }

    async fn record_call_success(&self, destination: &str) -> Result<()> {
        self.db
            .transact(async |txn| {
                let Some(mut breaker) = read_breaker(txn, destination).await? else { return Ok(()) };
                if breaker.record_success(txn.now) {
                    txn.put(&breaker);
                } else {
                    txn.delete(breaker.key());
                }
                Ok(())
            })
            .await
    }
}

async fn read_breaker(txn: &mut Txn<'_>, destination: &str) -> Result<Option<CircuitBreaker>> {
    txn.get(keys::circuit_breaker_key(destination)).await
}
