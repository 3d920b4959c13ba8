//! Fixtures for tests that run `beckon serve` and `beckon agent` as child processes.

use std::path::{Path, PathBuf};

use beckon_tests::cli_process::{BeckonBinary, ServerProcess, capture_output};
use beckon_tests::wait_until;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::openapi::enable_response_validation;

pub fn get_binary() -> BeckonBinary {
    enable_response_validation();
    BeckonBinary(env!("CARGO_BIN_EXE_bench").into())
}

/// Starts a server with the workflow `fix`. Its data is in `data` under the returned directory.
pub async fn start_server_process() -> (ServerProcess, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let server = get_binary().serve(&directory.path().join("data"), "127.0.0.1:0").await;
    server.api.put("workflows/fix", json!({"role": "engineer", "prompt": "Fix it; $(touch pwned)"})).await;
    (server, directory)
}

/// Builds a runner command that executes one job, with `script` as its agent.
pub async fn build_single_job_runner(server: &ServerProcess, script: &str) -> Command {
    let token = server.api.create_agent("builder", &["engineer"]).await.0.token;
    let mut command = server.build_command(&["agent", "--name", "builder", "--once", "--", "sh", "-c", script]);
    command.env("BECKON_TOKEN", token).stderr(std::process::Stdio::null());
    command
}

/// Runs `script` in `directory` with a git identity, and returns its trimmed output.
pub async fn run_shell(directory: &Path, script: &str) -> String {
    let identity = ["AUTHOR", "COMMITTER"]
        .into_iter()
        .flat_map(|role| ["NAME", "EMAIL"].map(|field| (format!("GIT_{role}_{field}"), "dev")));
    capture_output(Command::new("sh").args(["-ec", script]).envs(identity).current_dir(directory))
        .await
        .unwrap()
        .trim()
        .to_owned()
}

pub async fn wait_for_process_exit(pid_file: &Path) {
    let pid = std::fs::read_to_string(pid_file).unwrap();
    let get_state = async || capture_output(Command::new("ps").args(["-o", "stat=", "-p", pid.trim()])).await;
    let has_exited = async || get_state().await.map_or(true, |state| state.contains('Z')).then_some(());
    wait_until("the process has exited", has_exited).await;
}

/// A server process with the agent `builder`, for tests that start runner processes.
pub struct RunnerFixture {
    pub server: ServerProcess,
    pub agent_token: String,
    data_directory: TempDir,
}

impl RunnerFixture {
    pub async fn start() -> Self {
        let data_directory = tempfile::tempdir().unwrap();
        let server = get_binary().serve(data_directory.path(), "127.0.0.1:0").await;
        let agent_token = server.api.create_agent("builder", &["engineer"]).await.0.token;
        Self { server, agent_token, data_directory }
    }

    /// Restarts the killed server with the same address and data directory.
    pub async fn restart_server(&mut self) {
        let address = self.server.api.url.trim_start_matches("http://");
        self.server.child = get_binary().serve(self.data_directory.path(), address).await.child;
    }

    /// Creates a repository with one commit.
    pub async fn create_repository(&self) -> PathBuf {
        run_shell(
            self.server.home.path(),
            "git init -qb main repo; cd repo; mkdir src; echo one > src/a; git add .; git commit -qm First",
        )
        .await;
        self.server.home.path().join("repo")
    }

    pub fn build_runner(&self, arguments: &[&str]) -> Command {
        let mut command = self.server.build_command(&[&["agent"], arguments].concat());
        command.env("BECKON_TOKEN", &self.agent_token).stderr(std::process::Stdio::null());
        command
    }

    /// Creates a job of `workflow`, runs `runner` until it exits, and returns the job.
    pub async fn run_job(&self, workflow: Value, runner: &mut Command) -> Value {
        self.server.api.put("workflows/it", workflow).await;
        let id = self.server.api.post("jobs", json!({"workflow": "it"})).await["id"].take();
        assert!(runner.status().await.unwrap().success());
        self.server.api.get(&format!("jobs/{id}")).await
    }
}
