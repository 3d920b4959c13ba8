//! An account whose data was stored before pull requests had an owner.

use std::path::Path;

use beckon_engine::Retention;
use beckon_local::LocalBackend;
use beckon_tests::fakes::code_host::{CheckState, CodeHost};
use beckon_tests::fakes::github::GitHub;
use serde_json::json;

use super::fixture::Fixture;
use super::simulated_runner::build_proposal;
use crate::harness::test_app::{Backend, FakeClock, TestApp, TestServer};

#[tokio::test]
async fn run_that_was_under_way_in_format_1_ends_with_a_merge() {
    let (directory, clock) = (tempfile::tempdir().unwrap(), FakeClock::new());
    let fixture_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/storage/fixtures/1");
    for name in ["beckon.db", "queues.db", "secret.key"] {
        std::fs::copy(fixture_directory.join(name), directory.path().join(name)).unwrap();
    }
    let backend = Backend::Local(LocalBackend::open(directory.path(), clock.clone()).unwrap(), directory);
    let app = TestApp::from_server(TestServer::start_on(clock, backend, Retention::default()).await).await;
    // This replaces the stored Jira connection before any queue is consumed.
    app.jira.create_bug("ENG-2");
    let fixture = Fixture::<GitHub>::start(&app).await;
    for name in ["fix-checks", "address-review", "resolve-conflicts"] {
        app.get(&format!("workflows/{name}")).await;
    }

    // The stored job has no repository, so its push fails until a retry takes the workspace's.
    let job = fixture.start_job("fix").await;
    assert_eq!(job.lease.job["run"], 2);
    let base = fixture.lock_repository().branches["main"].clone();
    let head = fixture.lock_repository().commits.create_commit(&[&base], &[("src/tax", "fixed")]);
    let commits = json!({"base": base, "head": head, "job": 2, "epoch": 1, "parts": 1, "changed": ["src/tax"]});
    job.complete(&[commits], build_proposal()).await;
    while let Some(lease) = fixture.agent.lease().await {
        lease.call("start").await.expect_success();
        let verdict = if lease.job["id"] == 2 { "failed" } else { "succeeded" };
        lease.complete(json!({"verdict": verdict})).await.expect_success();
    }
    app.post("jobs/2/retry", json!({})).await;
    fixture.publish().await;
    assert_eq!(app.get("runs/2").await["state"], "in_review");

    fixture.finish_check("beckon/ENG-2-run2", CheckState::Failed).await;
    fixture.run_follow_up("fix-checks").await;
    fixture.lock_repository().merge(GitHub::MAINTAINER, 1);
    fixture.deliver_webhooks().await;
    assert_eq!(app.get("runs/2").await["outcome"], "resolved");
}
