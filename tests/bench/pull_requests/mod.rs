//! Times follow-ups, webhooks and ticks on two servers: one with no open pull request, and one with many.
//!
//! The targets are ratios close to 1, and the machine's speed drifts, so the samples alternate between the servers.

mod backlog;
mod follow_ups;

use std::sync::Arc;
use std::time::{Duration, Instant};

use beckon_engine::ports::SystemClock;
use beckon_engine::{Engine, RuntimeOptions};
use beckon_local::LocalBackend;
use beckon_tests::cli_process::{BeckonBinary, ServerProcess};
use beckon_tests::fakes::github::{GitHub, MAINTAINER};
use beckon_tests::fakes::server::{FakeServer, SECRET, Webhook};
use futures::StreamExt;
use tempfile::TempDir;

use self::follow_ups::GitRunner;
use crate::features::post_and_drain;
use crate::inputs::Inputs;
use crate::meter::{Meter, compute_median_milliseconds};

pub const FEATURE: &str = "pull-requests";
const FOLLOW_UP_COUNT: usize = 11;
const WEBHOOK_BATCH_COUNT: usize = 11;
const WEBHOOK_BATCH_SIZE: u32 = 50;

/// A `beckon serve` with its own provider fakes.
struct Deployment {
    server: ServerProcess,
    data_directory: TempDir,
    host: FakeServer<GitHub>,
    inputs: Inputs,
}

pub async fn run(beckon: &BeckonBinary, seed: u64, open_count: usize) -> [Meter; 2] {
    let mut meters = [Meter::default(), Meter::default()];
    let mut deployments = Vec::new();
    for (meter, count) in meters.iter_mut().zip([0, open_count]) {
        meter.record("open pull requests", count as f64);
        deployments.push(Deployment::start(beckon, seed, count).await);
    }
    measure_follow_ups(&deployments, &mut meters).await;
    record_alternating(&mut meters, "a ticket's hook to its queued job", WEBHOOK_BATCH_COUNT, async |index, round| {
        deployments[index].time_ticket_webhooks(round).await
    })
    .await;
    record_alternating(&mut meters, "a push's hook to its logged event", WEBHOOK_BATCH_COUNT, async |index, _| {
        deployments[index].time_push_webhooks().await
    })
    .await;
    record_alternating(&mut meters, "`pull-requests list`", 21, async |index, _| {
        measure_duration(async { drop(deployments[index].server.run(&["pull-requests", "list"]).await.unwrap()) }).await
    })
    .await;
    measure_idle_ticks(&mut deployments, &mut meters).await;
    meters
}

impl Deployment {
    /// Starts a server with `open_count` open pull requests, none of which is due for a sync.
    async fn start(beckon: &BeckonBinary, seed: u64, open_count: usize) -> Self {
        let (data_directory, inputs) = (tempfile::tempdir().unwrap(), Inputs::new(seed).await);
        let host = FakeServer::<GitHub>::start(Arc::new(SystemClock)).await;
        host.lock_repository().create_git_directory();
        let opening_time =
            measure_duration(backlog::create_backlog(data_directory.path(), &host, &inputs, open_count)).await;
        host.lock_state().calls.clear();
        let sync_time = measure_duration(backlog::sync_backlog(data_directory.path())).await;
        let sync_count = host.lock_state().calls.drain(..).filter(|call| call.contains("/check-runs")).count();
        assert_eq!(sync_count, open_count);
        eprintln!("opened {open_count} pull requests in {opening_time:.1?}, and synced them in {sync_time:.1?}");

        let server = beckon.serve(data_directory.path(), "127.0.0.1:0").await;
        post_and_drain(&server, &[]).await;
        assert_eq!(server.api.list_all("pull-requests?state=open").await.len(), open_count);
        server.api.put("connections/jira", inputs.jira.build_connection(SECRET, true)).await;
        Self { server, data_directory, host, inputs }
    }

    /// The time for each of a batch of new bugs in the backlog's workspace, until the queues are empty.
    async fn time_ticket_webhooks(&self, round: usize) -> Duration {
        let first_number = 1_000_000 + round as u32 * WEBHOOK_BATCH_SIZE;
        let generate_bug = |number| self.inputs.generate_bug(&format!("{}-{number}", backlog::PROJECT), 2000);
        let bugs = Vec::from_iter((first_number..first_number + WEBHOOK_BATCH_SIZE).map(generate_bug));
        measure_duration(post_and_drain(&self.server, &bugs)).await / WEBHOOK_BATCH_SIZE
    }

    /// The time for each of a batch of pushes to other branches of the backlog's repository.
    async fn time_push_webhooks(&self) -> Duration {
        for index in 0..WEBHOOK_BATCH_SIZE {
            self.host.lock_named_repository(backlog::REPOSITORY).commit(MAINTAINER, &format!("topic-{index}"), &[]);
        }
        let webhooks = futures::stream::iter(self.host.take_webhooks());
        let post_all = async {
            let post = async |webhook: Webhook| {
                webhook.post(&self.server.api, SECRET, self.host.now()).await.expect_success();
            };
            webhooks.for_each_concurrent(32, post).await;
            post_and_drain(&self.server, &[]).await;
        };
        measure_duration(post_all).await / WEBHOOK_BATCH_SIZE
    }
}

async fn measure_follow_ups(deployments: &[Deployment], meters: &mut [Meter; 2]) {
    let mut runners = Vec::new();
    for deployment in deployments {
        runners.push((GitRunner::start(deployment).await, Vec::new(), Vec::new()));
    }
    for round in 0..FOLLOW_UP_COUNT {
        for (runner, first_job_times, follow_up_times) in &mut runners {
            first_job_times.push(runner.time_first_job(round).await);
            follow_up_times.push(runner.time_follow_up().await);
        }
    }
    for (meter, (_, first_job_times, follow_up_times)) in meters.iter_mut().zip(runners) {
        let [first_job, follow_up] = [first_job_times, follow_up_times].map(compute_median_milliseconds);
        meter.record("a ticket's hook to its agent starting, ms", first_job);
        meter.record("a failed check's hook to its follow-up's agent starting, ms", follow_up);
        meter.record("follow-up ÷ first job", follow_up / first_job);
    }
}

/// No interface exposes a tick, so it is timed directly on the stopped servers' data directories.
async fn measure_idle_ticks(deployments: &mut [Deployment], meters: &mut [Meter; 2]) {
    let mut engines = Vec::new();
    for deployment in deployments {
        deployment.server.child.kill().await.unwrap();
        let backend = LocalBackend::open(deployment.data_directory.path(), Arc::new(SystemClock)).unwrap();
        engines.push((Engine::new(backend.get_ports(), RuntimeOptions::LOCAL, Default::default()), backend));
    }
    record_alternating(meters, "an idle tick", 501, async |index, _| {
        measure_duration(async { engines[index].0.ticker().tick().await.unwrap() }).await
    })
    .await;
}

/// Records the median of `round_count` samples for each deployment. `take_sample` gets its index and the round.
async fn record_alternating(
    meters: &mut [Meter; 2],
    measure: &str,
    round_count: usize,
    mut take_sample: impl AsyncFnMut(usize, usize) -> Duration,
) {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..round_count {
        for (index, durations) in samples.iter_mut().enumerate() {
            durations.push(take_sample(index, round).await);
        }
    }
    for (meter, durations) in meters.iter_mut().zip(samples) {
        meter.record(&format!("{measure}, ms"), compute_median_milliseconds(durations));
    }
}

async fn measure_duration(operation: impl Future<Output = ()>) -> Duration {
    let started_at = Instant::now();
    operation.await;
    started_at.elapsed()
}
