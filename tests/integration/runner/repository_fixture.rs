//! A server with a workspace of real git repositories, a developer's clone, and runners that take one lease each.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use beckon_engine::ports::SystemClock;
use beckon_tests::api_client::ApiClient;
use beckon_tests::fakes::code_host::PullRequest;
use beckon_tests::fakes::github::{GitHub, MAINTAINER};
use beckon_tests::fakes::jira::Jira;
use beckon_tests::fakes::server::{FakeServer, SECRET, to_text};
use serde_json::{Value, json};

use crate::harness::processes::{RunnerFixture, run_shell};

pub const PROPOSE: &str = r#"echo '{"confidence": 1, "outputs": [
    {"kind": "pull_request", "title": "Fix", "body": "Why."}
]}' > $BECKON_RESULT"#;
/// The branch of the first job on the Jira ticket.
pub const JOB_BRANCH: &str = "beckon/ENG-1-job1";

/// Under the home directory, `acme/shop.git` is the remote, `repo` the developer's clone and `clone` a runner's.
pub struct RepositoryFixture {
    pub runners: RunnerFixture,
    pub github: FakeServer<GitHub>,
    _jira: Jira,
    /// The URL of the ticket that jobs are started on.
    pub ticket_url: String,
    pub runner_directory: PathBuf,
}

impl RepositoryFixture {
    /// With a GitHub App. Runners start outside any repository.
    pub async fn start() -> Self {
        let mut fixture = Self::start_without_connection().await;
        fixture.runner_directory = fixture.get_home().to_owned();
        fixture.github.lock_repository().use_git_directory(&fixture.get_home().join("acme/shop.git"));
        fixture.get_api().put("connections/github", fixture.github.build_app_connection(json!({}))).await;
        fixture
    }

    /// Runners start in `clone`.
    pub async fn start_without_connection() -> Self {
        let (runners, jira) = (RunnerFixture::start().await, Jira::start().await);
        runners.create_repository().await;
        let home = runners.server.home.path().to_owned();
        let setup = "git clone -q --bare repo acme/shop.git; git clone -q file://$PWD/acme/shop.git clone
            git -C repo remote add origin file://$PWD/acme/shop.git; git -C repo fetch -q";
        run_shell(&home, setup).await;
        let connection = jira.build_connection(SECRET, true);
        let ticket_url = format!("{}/browse/ENG-1", to_text(&connection["url"]));
        jira.create_bug("ENG-1");
        runners.server.api.put("connections/jira", connection).await;
        runners.server.api.put("workflows/it", json!({"prompt": "Go."})).await;
        let github = FakeServer::<GitHub>::start(Arc::new(SystemClock)).await;
        let fixture = Self { runners, github, _jira: jira, ticket_url, runner_directory: home.join("clone") };
        fixture.set_repositories(json!([{"name": "acme/shop"}])).await;
        fixture
    }

    /// Jobs are started on a pull request from `topic`, which changes `src/a` to `topic` and adds `topic.txt`.
    pub async fn start_on_pull_request() -> Self {
        let mut fixture = Self::start().await;
        let script = "git checkout -qb topic; echo topic > src/a; echo topic > topic.txt; git add .
            GIT_AUTHOR_DATE='1700000000 +0000' git commit -qm Topic; git push -q origin topic; git checkout -q main";
        fixture.run_as_developer(script).await;
        fixture.github.lock_repository().open_issue(MAINTAINER, "Topic", "", Some(PullRequest::new("topic", "main")));
        fixture.ticket_url = format!("{}/acme/shop/pull/1", fixture.github.url());
        fixture
    }

    pub fn get_api(&self) -> &ApiClient {
        &self.runners.server.api
    }

    pub fn get_home(&self) -> &Path {
        self.runners.server.home.path()
    }

    pub async fn set_repositories(&self, repositories: Value) {
        let workspace = json!({"projects": [{"connection": "jira", "key": "ENG"}], "repositories": repositories});
        self.get_api().put("workspaces/shop", workspace).await;
    }

    /// Runs `script` in the developer's clone, and tells the code host about its pushes.
    pub async fn run_as_developer(&self, script: &str) -> String {
        let output = run_shell(&self.get_home().join("repo"), script).await;
        if self.runner_directory == self.get_home() {
            self.github.lock_repository().detect_pushes(MAINTAINER);
        }
        output
    }

    /// Runs `script` in the developer's clone, and pushes the result to `branch`.
    pub async fn push_change(&self, branch: &str, script: &str) {
        let commit = format!("git add -A; git commit -qm Developer; git push -q origin {branch}; git checkout -q main");
        self.run_as_developer(&format!("git checkout -q {branch}\n{script}\n{commit}")).await;
    }

    pub async fn run_in_remote(&self, script: &str) -> String {
        run_shell(&self.get_home().join("acme/shop.git"), script).await
    }

    pub async fn list_remote_files(&self, branch: &str) -> Vec<String> {
        self.run_in_remote(&format!("git ls-tree -r --name-only {branch}")).await.lines().map(str::to_owned).collect()
    }

    /// Takes one lease with the data directory `data` and `script` as the agent, and returns the newest job.
    pub async fn run_lease_with_data(&self, data: &str, script: &str) -> Value {
        let data_directory = self.get_home().join(data).to_string_lossy().into_owned();
        let mut runner = self.runners.build_runner(&["--once", "--data", &data_directory, "--", "sh", "-ec", script]);
        assert!(runner.current_dir(&self.runner_directory).status().await.unwrap().success());
        self.get_api().get("jobs").await["items"][0].take()
    }

    pub async fn run_lease(&self, script: &str) -> Value {
        self.run_lease_with_data("runner", script).await
    }

    pub async fn run_job(&self, script: &str) -> Value {
        self.get_api().post("jobs", json!({"workflow": "it", "ticket": self.ticket_url})).await;
        self.run_lease(script).await
    }

    /// Runs a job that proposes a pull request after `script`, and checks that it waits to be published.
    pub async fn propose_change(&self, script: &str) -> Value {
        let job = self.run_job(&format!("{script}\n{PROPOSE}")).await;
        assert_eq!(job["state"], "queued", "{job:#}");
        job
    }

    /// Publishes on a runner that has none of the job's files.
    pub async fn try_publish(&self) -> Value {
        self.run_lease_with_data("publisher", "exit 1").await
    }

    pub async fn publish(&self) -> Value {
        let job = self.try_publish().await;
        assert_eq!(job["state"], "succeeded", "{job:#}");
        job
    }

    /// Starts a run of `step_count` steps, whose first job is then queued.
    pub async fn start_run(&self, step_count: usize) {
        self.get_api().put("playbooks/steps", json!({"steps": vec![json!({"workflow": "it"}); step_count]})).await;
        self.get_api().post("runs", json!({"playbook": "steps", "ticket": self.ticket_url, "validate": false})).await;
    }

    pub async fn get_diff(&self, job: &Value) -> String {
        self.runners.server.run(&["jobs", "diff", &job["id"].to_string()]).await.unwrap()
    }
}

#[track_caller]
pub fn assert_summary(job: &Value, expected_state: &str, expected_text: &str) {
    assert!(job["state"] == expected_state && to_text(&job["result"]["summary"]).contains(expected_text), "{job:#}");
}

#[track_caller]
pub fn assert_push_error(job: &Value, expected_text: &str) {
    assert!(job["state"] == "failed" && to_text(&job["push_error"]).contains(expected_text), "{job:#}");
}

/// CI must run the tests that need `program`, so there this is always true.
pub fn is_installed(program: &str) -> bool {
    let is_found = std::process::Command::new(program).arg("-?").output().is_ok();
    is_found || std::env::var_os("CI").is_some()
}
