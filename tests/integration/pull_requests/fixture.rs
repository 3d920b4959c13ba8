//! A workspace with a Jira project, a fake code host, a rule for bugs and a simulated runner.

use std::ops::Deref;
use std::time::Duration;

use beckon_tests::api_client::AgentClient;
use beckon_tests::fakes::code_host::{CheckState, CodeHost, RepositoryGuard};
use beckon_tests::fakes::jira::REPORTER;
use beckon_tests::fakes::server::{FakeServer, merge_json, to_text};
use serde_json::{Value, json};

use super::simulated_runner::{SimulatedJob, build_proposal};
use crate::harness::test_app::TestApp;

/// Longer than the delay that collects related webhooks, and shorter than the interval of the periodic check.
pub const WEBHOOK_DELAY: Duration = Duration::from_secs(10);

pub struct Fixture<'a, P> {
    app: &'a TestApp,
    pub host: FakeServer<P>,
    pub agent: AgentClient,
}

impl<P> Deref for Fixture<'_, P> {
    type Target = TestApp;

    fn deref(&self) -> &TestApp {
        self.app
    }
}

#[track_caller]
pub fn assert_contains_all(text: &str, expected_parts: &[&str]) {
    let missing_parts = Vec::from_iter(expected_parts.iter().filter(|part| !text.contains(**part)));
    assert!(missing_parts.is_empty(), "{missing_parts:?} not found in:\n{text}");
}

#[track_caller]
pub fn assert_contains_none(text: &str, unexpected_parts: &[&str]) {
    let found_parts = Vec::from_iter(unexpected_parts.iter().filter(|part| text.contains(**part)));
    assert!(found_parts.is_empty(), "{found_parts:?} found in:\n{text}");
}

impl<'a, P: CodeHost> Fixture<'a, P> {
    /// The rule `bugs` runs a playbook whose only step is `fix`.
    pub async fn start(app: &'a TestApp) -> Self {
        Self::start_with_connection(app, json!({})).await
    }

    pub async fn start_with_connection(app: &'a TestApp, connection_fields: Value) -> Self {
        app.connect_jira().await;
        let host = app.connect_provider(|host| P::build_default_connection(host, connection_fields)).await;
        let fixture = Self { app, host, agent: app.create_agent("builder", &["engineer"]).await };
        fixture.save_workspace(json!({})).await;
        app.save_playbook_rule("bugs", json!({"events": "issue_created"}), json!({})).await;
        fixture
    }

    /// Saves the workspace `shop`, with `fields` in place of its defaults.
    pub async fn save_workspace(&self, fields: Value) {
        let links = json!({
            "projects": [{"connection": "jira", "key": "ENG"}],
            "repositories": [{"connection": P::KIND, "name": P::REPOSITORY}],
        });
        self.put("workspaces/shop", merge_json(links, fields)).await;
    }

    pub fn lock_repository(&self) -> RepositoryGuard<'_, P> {
        self.host.lock_repository()
    }

    /// Delivers the webhooks of both fakes, including those that Beckon's reactions cause.
    pub async fn deliver_webhooks(&self) {
        loop {
            self.host.deliver_webhooks(self).await;
            self.deliver_own_write_webhooks().await;
            self.drain_queues().await;
            if let Some(server) = self.try_server() {
                server.clock.advance(WEBHOOK_DELAY);
                server.drain_queues().await;
            }
            if !self.host.has_queued_webhooks() {
                return;
            }
        }
    }

    /// Advances the clock by `duration`, and delivers the webhooks before and after that.
    pub async fn wait(&self, duration: Duration) {
        self.deliver_webhooks().await;
        self.advance_clock(duration).await;
        self.deliver_webhooks().await;
    }

    pub async fn create_bug(&self, key: &str, blockers: &[&str]) {
        let blockers = blockers.iter().map(|blocker| (*blocker).to_owned()).collect();
        self.deliver_jira_webhook(&self.jira.create_issue(REPORTER, key, "Bug", |bug| bug.blockers = blockers)).await;
    }

    /// Starts the next job, which must be an agent's job of `workflow`.
    pub async fn start_job(&self, workflow: &str) -> SimulatedJob<'_, P> {
        let job = self.start_next_job().await;
        assert_eq!((job.get_workflow(), job.is_publishing()), (workflow, false));
        job
    }

    pub async fn start_next_job(&self) -> SimulatedJob<'_, P> {
        self.drain_queues().await;
        let Some(lease) = self.agent.lease().await else {
            panic!("no job is queued: {:#} {:#}", self.get("pull-requests").await, self.get("runs").await);
        };
        lease.call("start").await.expect_success();
        SimulatedJob::check_out(lease, &self.host)
    }

    pub async fn assert_no_job_is_queued(&self) {
        self.drain_queues().await;
        if let Some(lease) = self.agent.lease().await {
            panic!("job {} of {} is queued:\n{}", lease.job["id"], lease.job["workflow"], lease.get_prompt());
        }
    }

    /// Executes the next lease, which must publish commits, and delivers the webhooks. Returns the job.
    pub async fn publish(&self) -> Value {
        let job = self.start_next_job().await.publish().await.expect_success();
        self.deliver_webhooks().await;
        job
    }

    /// Takes a new bug to its pull request, which adds the file `src/KEY`. Returns the pull request's branch.
    pub async fn open_pull_request(&self, key: &str) -> String {
        self.create_bug(key, &[]).await;
        let job = self.start_job("fix").await;
        job.complete(&[job.commit(&[(&format!("src/{key}"), "let tax = 1;\nlet total = 2;\n")])], build_proposal())
            .await;
        assert_eq!(self.publish().await["state"], "succeeded");
        to_text(&self.get_pull_request().await["branch"])
    }

    /// Executes and publishes a follow-up of `workflow` that adds a file. Returns its prompt.
    pub async fn run_follow_up(&self, workflow: &str) -> String {
        let job = self.start_job(workflow).await;
        job.complete(&[job.commit(&[(&format!("src/job-{}", job.lease.job["id"]), "fixed\n")])], json!({})).await;
        assert_eq!(self.publish().await["state"], "succeeded");
        job.lease.get_prompt().to_owned()
    }

    /// Ends the check `test` on the head of `branch`.
    pub async fn finish_check(&self, branch: &str, state: CheckState) {
        self.lock_repository().set_check(branch, "test", state, "1 test was run");
        self.deliver_webhooks().await;
    }

    /// Returns the newest of Beckon's pull requests.
    pub async fn get_pull_request(&self) -> Value {
        self.get("pull-requests").await["items"][0].take()
    }

    pub fn get_ticket_status(&self, key: &str) -> String {
        self.jira.lock_state().issues[key].status.clone()
    }

    /// Returns the state of the ticket's run, or its outcome if it has one, and the ticket's status.
    pub async fn get_progress(&self, key: &str) -> [String; 2] {
        let runs = self.list_items("runs").await;
        let run = runs.iter().rfind(|run| run["ticket"]["key"] == key);
        let state = run.map(|run| if run["outcome"].is_null() { &run["state"] } else { &run["outcome"] });
        [state.map_or("no run".to_owned(), to_text), self.get_ticket_status(key)]
    }

    /// Returns Beckon's comments on the ticket that contain `text`.
    pub fn find_ticket_comments(&self, key: &str, text: &str) -> Vec<String> {
        self.jira.list_replies(key).into_iter().filter(|comment| comment.contains(text)).collect()
    }
}
