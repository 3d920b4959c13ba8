//! Holding one job's lease with heartbeats, from its start to its final report, through any outage of the server.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use beckon_api_types::runner::{Lease, Renewal};
use beckon_domain::util::time::backoff;
use tokio::time::sleep;

use crate::attempt;
use crate::execution::JobExecution;
use crate::helper_process::SpawnError;
use crate::host::Host;
use crate::lease_client::{LeaseClient, MAX_RETRY_DELAY, MIN_RETRY_DELAY, TimedResponse, is_retryable};
use crate::outbox::OutboxEntry;
use crate::supervisor::{LeaseClock, get_uptime};

/// How long a job stays suspended past its deadline before it is killed.
const SUSPENSION_TIMEOUT: Duration = Duration::from_hours(24);
/// How long the end of a transcript may delay the final report.
const TRANSCRIPT_TIMEOUT: Duration = Duration::from_mins(15);
/// How long an exiting runner tries to deliver a report before it leaves it in the outbox.
pub const EXIT_DELIVERY_TIMEOUT: Duration = Duration::from_secs(5);

pub enum LeaseOutcome {
    /// The server rejected the start, or did not answer.
    NotStarted,
    Attempted,
}

/// An error means that no job can be run on this host.
pub async fn run_leased_job(host: &Host<'_>, Lease { epoch, job, token }: Lease) -> Result<LeaseOutcome> {
    let job_id = job.id;
    let lease_client = LeaseClient { client: &host.runner.client, job_id, epoch };
    let TimedResponse { sent_at, response: renewal } = match lease_client.start_job().await {
        Ok(started) => started,
        Err(error) => {
            tracing::warn!("job {job_id} was not started: {error}");
            return Ok(LeaseOutcome::NotStarted);
        }
    };
    tracing::info!("job {job_id} started: {} {}", job.workflow, job.ticket.as_ref().map_or("", |ticket| &ticket.key));
    let clock = LeaseClock::new(compute_deadline(sent_at, renewal));
    let execution = JobExecution::new(host, lease_client, job, &token, clock, compute_margin(renewal) / 2)?;
    // Heartbeats continue while the report is delivered, since a large bundle can take longer than a lease.
    let mut heartbeats = pin!(renew_until_stopped(&execution, sent_at, renewal));
    let result = tokio::select! {
        biased;
        result = Box::pin(attempt::run_attempt(&execution)) => result,
        never = &mut heartbeats => match never {},
        never = execution.transcript.flush_periodically(lease_client, renewal) => match never {},
    };
    let mut fatal_error = None;
    let entry = match result {
        Ok(entry) => entry,
        Err(error) => {
            let entry = attempt::report_error(&execution, &error).await;
            fatal_error = Some(error).filter(anyhow::Error::is::<SpawnError>);
            entry
        }
    };
    tokio::select! {
        () = deliver_report(&execution, &entry) => {}
        never = heartbeats => match never {},
    }
    fatal_error.map_or(Ok(LeaseOutcome::Attempted), Err)
}

/// A draining runner waits for the server to accept a result, but not a release.
async fn deliver_report(execution: &JobExecution<'_>, entry: &OutboxEntry) {
    let runner = execution.host.runner;
    let delivery = async {
        execution.transcript.flush(execution.lease_client, TRANSCRIPT_TIMEOUT).await;
        entry.deliver(&runner.client).await;
    };
    let exit_timeout = async {
        tokio::select! {
            () = runner.abort.cancelled() => {}
            () = runner.drain.cancelled(), if execution.is_interrupted() => {}
        }
        sleep(EXIT_DELIVERY_TIMEOUT).await;
    };
    tokio::select! {
        () = delivery => {}
        () = exit_timeout => {
            let job_id = execution.job.id;
            tracing::warn!("job {job_id}: the server did not answer; the next runner with this --data reports it");
        }
    }
}

async fn renew_until_stopped(execution: &JobExecution<'_>, sent_at: Duration, renewal: Renewal) -> Infallible {
    let reason = tokio::select! {
        reason = send_heartbeats(execution, sent_at, renewal) => reason,
        () = execution.host.runner.abort.cancelled() => "the runner is shutting down".to_owned(),
    };
    execution.request_stop(&reason);
    std::future::pending().await
}

/// Returns only when the job must stop, with the reason.
///
/// The lease is counted from when a request was sent, on this machine's clock, so the job of a disconnected runner is
/// suspended before the server leases its ticket to another.
async fn send_heartbeats(execution: &JobExecution<'_>, mut sent_at: Duration, mut renewal: Renewal) -> String {
    let mut failure_count = 0;
    loop {
        let interval = Duration::from_secs(renewal.heartbeat_seconds);
        let delay = match failure_count {
            0 => (sent_at + interval).saturating_sub(get_uptime()),
            _ => backoff(failure_count, MIN_RETRY_DELAY, interval.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY)),
        };
        sleep(delay).await;
        sent_at = get_uptime();
        match execution.lease_client.send_heartbeat(&execution.get_progress()).await {
            Ok(next_renewal) => {
                renewal = next_renewal;
                failure_count = 0;
                execution.clock.extend(compute_deadline(sent_at, renewal));
            }
            Err(error) if is_retryable(&error) && sent_at < execution.clock.get_deadline() + SUSPENSION_TIMEOUT => {
                if failure_count == 0 {
                    tracing::warn!("job {}: {error}; it is suspended if its lease expires meanwhile", execution.job.id);
                }
                failure_count += 1;
            }
            Err(error) => return error.to_string(),
        }
    }
}

/// The uptime at which the job is suspended, if `renewal` answers a request that was sent at `sent_at`.
fn compute_deadline(sent_at: Duration, renewal: Renewal) -> Duration {
    sent_at + Duration::from_secs(renewal.lease_seconds) - compute_margin(renewal)
}

/// The end of a lease, reserved for clock drift and for stopping the command.
fn compute_margin(renewal: Renewal) -> Duration {
    (Duration::from_secs(renewal.lease_seconds) / 6).min(Duration::from_secs(10))
}
