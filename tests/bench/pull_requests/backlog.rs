//! Fills a data directory with runs whose pull requests were opened days ago.
//!
//! A pull request is synced every minute at first, so thousands of new ones would measure that burst and not their
//! number. They are opened through a server in this process, whose clock is stopped in the past.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::util::time::days;
use beckon_engine::ports::{Clock, Queue, QueueSide, SystemClock};
use beckon_engine::{Engine, RuntimeOptions};
use beckon_local::LocalBackend;
use beckon_tests::api_client::{AgentClient, ApiClient, Lease};
use beckon_tests::cli_process::ADMIN_TOKEN;
use beckon_tests::fakes::code_host::CheckState;
use beckon_tests::fakes::github::{APP, GitHub};
use beckon_tests::fakes::server::{FakeServer, SECRET, to_text};
use beckon_tests::{LoopbackServer, wait_until};
use futures::StreamExt;
use serde_json::json;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::inputs::Inputs;

/// Its commits are in the fake's memory.
pub const REPOSITORY: &str = "acme/backlog";
pub const PROJECT: &str = "OPS";
/// Long enough for the periodic sync to have reached its maximum interval.
const AGE: Duration = days(3);
const RUNNER_COUNT: usize = 8;
const SYNC_BATCH_SIZE: usize = 4;

struct StoppedClock(Time);

impl Clock for StoppedClock {
    fn now(&self) -> Time {
        self.0
    }
}

/// Saves the rule `bugs`, which fixes the bugs of `ENG` in `acme/shop` and those of [`PROJECT`] in [`REPOSITORY`]. Then
/// opens `count` pull requests in the latter.
pub async fn create_backlog(data_directory: &Path, host: &FakeServer<GitHub>, inputs: &Inputs, count: usize) {
    let (stop, (url_sender, url_receiver)) = (CancellationToken::new(), oneshot::channel());
    let server = tokio::task::spawn_blocking({
        let (data_directory, stop) = (data_directory.to_owned(), stop.clone());
        move || serve_in_the_past(data_directory, url_sender, stop)
    });
    let api = ApiClient::new(&url_receiver.await.unwrap(), ADMIN_TOKEN);
    host.add_repository(REPOSITORY);
    save_configuration(&api, host, inputs).await;
    let agent = api.create_agent("simulated", &["engineer"]).await;
    let open_pull_request = async |index: usize| {
        let bug = inputs.generate_bug(&format!("{PROJECT}-{index}"), 2000);
        api.post_signed_webhook(SECRET, bug).await.unwrap().expect_success();
        // Each pull request takes two leases, which may go to any of the runners.
        for _ in 0..2 {
            execute_next_job(&agent, host).await;
        }
    };
    futures::stream::iter(0..count).for_each_concurrent(RUNNER_COUNT, open_pull_request).await;
    wait_until("the queues are empty", async || api.is_idle().await.then_some(())).await;
    inputs.jira.lock_state().issues.clear();
    stop.cancel();
    server.await.unwrap();
}

#[tokio::main]
async fn serve_in_the_past(data_directory: PathBuf, url_sender: oneshot::Sender<String>, stop: CancellationToken) {
    let backend = LocalBackend::open(&data_directory, Arc::new(StoppedClock(SystemClock.now() - AGE))).unwrap();
    let engine = Engine::new(backend.get_ports(), RuntimeOptions::LOCAL, Default::default());
    engine.resources().seed_defaults().await.unwrap();
    engine.tokens().adopt_first_token(ADMIN_TOKEN).await.unwrap();
    let server = LoopbackServer::start(beckon_api::build_full_router(engine.clone())).await;
    url_sender.send(server.url.clone()).unwrap();
    backend.run_background_tasks(engine, stop).await;
}

/// Runs the periodic sync of each overdue pull request, which schedules its next one hours later.
pub async fn sync_backlog(data_directory: &Path) {
    let data_directory = data_directory.to_owned();
    tokio::task::spawn_blocking(move || consume_due_messages(data_directory)).await.unwrap();
}

#[tokio::main]
async fn consume_due_messages(data_directory: PathBuf) {
    let backend = LocalBackend::open(&data_directory, Arc::new(SystemClock)).unwrap();
    let engine = Engine::new(backend.get_ports(), RuntimeOptions::LOCAL, Default::default());
    let queues = &engine.ports().queues;
    let receive_batch = async || queues.receive(Queue::Work, QueueSide::Main, SYNC_BATCH_SIZE).await.unwrap();
    loop {
        let mut batch = receive_batch().await;
        if batch.is_empty() {
            engine.ticker().tick().await.unwrap();
            batch = receive_batch().await;
        }
        if batch.is_empty() {
            return;
        }
        assert!(!engine.consumer().consume(Queue::Work, &batch).await.contains(&false), "a message failed");
        let receipts = batch.into_iter().map(|message| message.receipt).collect();
        queues.acknowledge(Queue::Work, QueueSide::Main, receipts).await.unwrap();
    }
}

/// Jira has no token yet, so the backlog's runs make no calls to it.
async fn save_configuration(api: &ApiClient, host: &FakeServer<GitHub>, inputs: &Inputs) {
    api.update_settings(json!({"daily_cap": null})).await;
    api.put("connections/jira", inputs.jira.build_connection(SECRET, false)).await;
    api.put("connections/github", host.build_connection(json!({}))).await;
    for (name, project, repository) in [("shop", "ENG", "acme/shop"), ("backlog", PROJECT, REPOSITORY)] {
        let workspace = json!({
            "projects": [{"connection": "jira", "key": project}],
            "repositories": [{"connection": "github", "name": repository}],
        });
        api.put(&format!("workspaces/{name}"), workspace).await;
    }
    api.put("workflows/fix", json!({"role": "engineer", "prompt": "Fix the bug."})).await;
    api.put("playbooks/fix", json!({"steps": [{"workflow": "fix"}]})).await;
    let action = json!({"kind": "playbook", "playbook": "fix", "validate": false, "sync_status": false});
    api.put("rules/bugs", json!({"triggers": [{"source": "jira"}], "action": action})).await;
}

async fn execute_next_job(agent: &AgentClient, host: &FakeServer<GitHub>) {
    let lease = wait_until("a job is queued", async || agent.lease_within(20).await).await;
    lease.call("start").await.expect_success();
    match lease.job["plan"]["publish"].as_str() {
        None => propose_commit(&lease, host).await,
        Some(branch) => publish_commit(&lease, host, branch).await,
    }
}

async fn propose_commit(lease: &Lease, host: &FakeServer<GitHub>) {
    let commits = {
        let mut repository = host.lock_named_repository(REPOSITORY);
        let base = repository.branches["main"].clone();
        let head = repository.commits.create_commit(&[&base], &[("fix", "A fix.")]);
        json!({"base": base, "head": head, "job": lease.job["id"], "epoch": lease.epoch, "parts": 1, "changed": ["fix"]})
    };
    let outputs = json!([{"kind": "pull_request", "title": "Fix the bug"}]);
    let result = json!({"verdict": "succeeded", "summary": "Fixed.", "confidence": 0.9, "outputs": outputs});
    lease.send("complete", json!({"result": result, "observed": {"commits": commits}})).await.expect_success();
}

/// The check stays pending, so a sync finds no change and reads checks and reviews each time.
async fn publish_commit(lease: &Lease, host: &FakeServer<GitHub>, branch: &str) {
    {
        let mut repository = host.lock_named_repository(REPOSITORY);
        repository.set_branch(APP, branch, &to_text(&lease.job["plan"]["commits"]["head"]));
        repository.set_check(branch, "test", CheckState::Pending, "");
    }
    let url = lease.call("pull-request").await.expect_success()["url"].take();
    lease.complete(json!({"verdict": "succeeded", "pull_requests": [url]})).await.expect_success();
    host.take_webhooks();
}
