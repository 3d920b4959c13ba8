//! The runner's main loop: polling the server for leases and running up to `--jobs` of them concurrently.

use std::time::Duration;

use anyhow::Result;
use beckon_api_types::runner::{Lease, LeaseRequest, LeaseResponse};
use beckon_domain::util::time::backoff;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use crate::config::Runner;
use crate::host::Host;
use crate::lease::{EXIT_DELIVERY_TIMEOUT, LeaseOutcome, run_leased_job};
use crate::{outbox, watcher};

const LONG_POLL_SECONDS: u64 = 20;
/// The bounds of the interval between lease requests to a server that responds immediately, or not at all.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(15);

impl Runner {
    /// Runs jobs until `drain` is cancelled, or until an error that would affect every job.
    pub async fn run(&self) -> Result<()> {
        let host = Host::new(self).await?;
        let recovery = outbox::deliver_pending_reports(self).boxed_local().shared();
        let result = tokio::select! {
            result = run_jobs(&host) => result,
            failure = watcher::watch_repository(&host), if self.watch => failure,
            never = recovery.clone().then(|()| std::future::pending()) => never,
        };
        let _ = tokio::time::timeout(EXIT_DELIVERY_TIMEOUT, recovery).await;
        result
    }
}

/// Finishes the running jobs before it returns, even with an error.
async fn run_jobs(host: &Host<'_>) -> Result<()> {
    let runner = host.runner;
    let max_jobs = if runner.once { 1 } else { runner.max_jobs };
    let mut running_jobs = FuturesUnordered::new();
    let mut result = Ok(());
    let mut next_lease = Box::pin(wait_for_lease(runner));
    loop {
        let accepts_jobs = result.is_ok() && !runner.drain.is_cancelled();
        if !accepts_jobs {
            // Drops the open long poll, which could be granted a lease whose job would never start.
            next_lease.set(wait_for_lease(runner));
        }
        tokio::select! {
            lease = &mut next_lease, if accepts_jobs && running_jobs.len() < max_jobs => {
                next_lease = Box::pin(wait_for_lease(runner));
                match lease {
                    Ok(lease) => running_jobs.push(Box::pin(run_leased_job(host, lease))),
                    Err(error) => result = Err(error),
                }
            }
            Some(outcome) = running_jobs.next() => match outcome {
                Ok(LeaseOutcome::Attempted) if runner.once => return Ok(()),
                Ok(_) => {}
                Err(error) => result = Err(error),
            },
            () = runner.drain.cancelled(), if accepts_jobs => {}
            else => return result,
        }
    }
}

async fn wait_for_lease(runner: &Runner) -> Result<Lease> {
    let request = LeaseRequest { agent: runner.name.clone(), wait_seconds: LONG_POLL_SECONDS };
    let mut empty_poll_count = 0;
    loop {
        let sent_at = Instant::now();
        match runner.client.lease_job(&request).send().await {
            Ok(LeaseResponse { lease: Some(lease) }) => return Ok(lease),
            Ok(_) => {}
            Err(error) if error.is_retryable() => tracing::warn!("{error}; trying again"),
            Err(error) => return Err(error.into()),
        }
        // A server that held the request open has already provided the delay.
        empty_poll_count = if sent_at.elapsed() >= MAX_POLL_INTERVAL { 0 } else { empty_poll_count + 1 };
        let jitter = 0.8 + fastrand::f64() / 5.0;
        sleep_until(sent_at + backoff(empty_poll_count, MIN_POLL_INTERVAL, MAX_POLL_INTERVAL).mul_f64(jitter)).await;
    }
}
