//! Takes a bug to its merge with a real runner and real git, and times the start of its two agents.

use std::process::Stdio;
use std::time::{Duration, Instant};

use beckon_tests::fakes::code_host::CheckState;
use beckon_tests::fakes::github::MAINTAINER;
use beckon_tests::fakes::server::{SECRET, TOKEN};
use beckon_tests::wait_until;
use tokio::process::Child;

use super::Deployment;
use crate::agent_pipe::AgentPipe;
use crate::features::post_and_drain;

/// Signals its start, then changes a file and proposes a pull request.
const AGENT_SCRIPT: &str = r#"echo > "$0"; echo "$BECKON_JOB" >> fix
    echo '{"confidence": 0.9, "outputs": [{"kind": "pull_request", "title": "Fix the bug"}]}' > "$BECKON_RESULT""#;

pub struct GitRunner<'a> {
    deployment: &'a Deployment,
    pipe: AgentPipe,
    _process: Child,
}

impl<'a> GitRunner<'a> {
    pub async fn start(deployment: &'a Deployment) -> Self {
        let (server, pipe) = (&deployment.server, AgentPipe::create());
        let git_config =
            format!("[credential]\nhelper = \"!f() {{ echo username=dev; echo password={TOKEN}; }}; f\"\n");
        std::fs::write(server.home.path().join(".gitconfig"), git_config).unwrap();
        let agent = server.api.create_agent("builder", &["engineer"]).await;
        let mut command = server.build_command(&["agent", "--", "sh", "-c", AGENT_SCRIPT, pipe.get_path()]);
        let process = command.env("BECKON_TOKEN", &agent.0.token).stderr(Stdio::null()).spawn().unwrap();
        Self { deployment, pipe, _process: process }
    }

    /// Returns once the bug's pull request is open.
    pub async fn time_first_job(&mut self, round: usize) -> Duration {
        let Deployment { server, inputs, .. } = self.deployment;
        let bug = inputs.generate_bug(&format!("ENG-{round}"), 2000);
        let started_at = Instant::now();
        server.api.post_signed_webhook(SECRET, bug).await.unwrap().expect_success();
        self.pipe.wait_for_start().await;
        let duration = started_at.elapsed();
        self.wait_until_published().await;
        duration
    }

    /// Fails a check of the latest pull request, and merges that once it is fixed.
    pub async fn time_follow_up(&mut self) -> Duration {
        let Deployment { server, host, inputs, .. } = self.deployment;
        let number = host.lock_repository().issues.len() as u64;
        let pull_request = host.lock_repository().get_pull_request(number).clone();
        host.lock_repository().set_check(
            &pull_request.branch,
            "test",
            CheckState::Failed,
            &inputs.generate_text(20_000),
        );
        let started_at = Instant::now();
        let wait_for_agent = async {
            self.pipe.wait_for_start().await;
            started_at.elapsed()
        };
        let (_, duration) = tokio::join!(host.deliver_webhooks(&server.api), wait_for_agent);
        self.wait_until_published().await;
        assert_ne!(host.lock_repository().get_pull_request(number).head, pull_request.head, "the fix was not pushed");
        host.lock_repository().merge(MAINTAINER, number);
        self.deliver_webhooks().await;
        duration
    }

    async fn wait_until_published(&self) {
        let has_succeeded = async || {
            let job = self.deployment.server.api.get("jobs?limit=1").await["items"][0].take();
            assert!(job["state"] == "queued" || job["state"] == "running" || job["state"] == "succeeded", "{job}");
            (job["state"] == "succeeded").then_some(())
        };
        wait_until("the job's commits are published", has_succeeded).await;
        self.deliver_webhooks().await;
    }

    async fn deliver_webhooks(&self) {
        let Deployment { server, host, .. } = self.deployment;
        host.deliver_webhooks(&server.api).await;
        post_and_drain(server, &[]).await;
    }
}
