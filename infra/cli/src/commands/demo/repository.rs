//! The demo's git repository: a bare origin, a clone for the runner, and a clone in which checks and merges run.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

pub const REPOSITORY_NAME: &str = "acme/shop";
pub const BASE_BRANCH: &str = "main";
pub const TEST_SCRIPT: &str = "test.sh";
pub const SOURCE_FILE: &str = "price.sh";
const PROJECT_FILES: [(&str, &str); 3] = [
    (SOURCE_FILE, include_str!("project/price.sh")),
    (TEST_SCRIPT, include_str!("project/test.sh")),
    ("cases.txt", include_str!("project/cases.txt")),
];
const IDENTITY_OPTIONS: [&str; 4] = ["-c", "user.name=Maintainer", "-c", "user.email=maintainer@acme.example"];

#[derive(Clone)]
pub struct TestRun {
    pub has_passed: bool,
    pub output: String,
}

#[derive(Clone)]
pub struct Repository {
    origin: PathBuf,
    maintainer_clone: PathBuf,
    pub runner_clone: PathBuf,
}

impl Repository {
    /// Creates the repository and its clones under `directory`, with one commit.
    pub async fn create(directory: &Path) -> Result<Self> {
        // The runner recognises its clone by the end of the origin's URL.
        let origin_name = format!("{REPOSITORY_NAME}.git");
        let repository = Self {
            origin: directory.join(&origin_name),
            maintainer_clone: directory.join("maintainer"),
            runner_clone: directory.join("clone"),
        };
        run_git(directory, &["init", "--initial-branch", BASE_BRANCH, "maintainer"]).await?;
        for (name, content) in PROJECT_FILES {
            std::fs::write(repository.maintainer_clone.join(name), content)?;
        }
        run_git(&repository.maintainer_clone, &["add", "--all"]).await?;
        run_git(&repository.maintainer_clone, &["commit", "--message", "Add prices"]).await?;
        run_git(directory, &["clone", "--bare", "maintainer", &origin_name]).await?;
        run_git(&repository.maintainer_clone, &["remote", "add", "origin", &format!("../{origin_name}")]).await?;
        run_git(directory, &["clone", &origin_name, "clone"]).await?;
        Ok(repository)
    }

    /// The SHA of `branch` in the origin.
    pub async fn get_head(&self, branch: &str) -> Result<String> {
        run_git(&self.origin, &["rev-parse", "--verify", &format!("refs/heads/{branch}")]).await
    }

    /// The diff of [`SOURCE_FILE`] between the base branch and `branch`, from its first hunk header.
    pub async fn get_hunk(&self, branch: &str) -> Result<String> {
        let diff = run_git(&self.origin, &["diff", &format!("{BASE_BRANCH}...{branch}"), "--", SOURCE_FILE]).await?;
        Ok(diff[diff.find("@@").with_context(|| format!("{branch} does not change {SOURCE_FILE}"))?..].to_owned())
    }

    pub async fn format_history(&self, branch: &str) -> Result<String> {
        run_git(&self.origin, &["log", "--graph", "--oneline", "--decorate", branch, "--"]).await
    }

    pub async fn run_tests(&self, sha: &str) -> Result<TestRun> {
        run_git(&self.maintainer_clone, &["fetch", "origin"]).await?;
        run_git(&self.maintainer_clone, &["checkout", "--detach", sha]).await?;
        let mut command = Command::new("sh");
        let output = command.arg(TEST_SCRIPT).current_dir(&self.maintainer_clone).kill_on_drop(true).output().await?;
        Ok(TestRun { has_passed: output.status.success(), output: String::from_utf8_lossy(&output.stdout).into() })
    }

    /// Merges `branch` into the origin's base branch, and returns the SHA of the merge commit.
    pub async fn merge_branch(&self, branch: &str, message: &str) -> Result<String> {
        run_git(&self.maintainer_clone, &["fetch", "origin"]).await?;
        run_git(&self.maintainer_clone, &["checkout", BASE_BRANCH]).await?;
        run_git(&self.maintainer_clone, &["merge", "--no-ff", "-m", message, &format!("origin/{branch}")]).await?;
        run_git(&self.maintainer_clone, &["push", "origin", BASE_BRANCH]).await?;
        self.get_head(BASE_BRANCH).await
    }
}

async fn run_git(directory: &Path, arguments: &[&str]) -> Result<String> {
    let mut git = Command::new("git");
    git.args(IDENTITY_OPTIONS).args(arguments).current_dir(directory).stdin(Stdio::null()).kill_on_drop(true);
    let output = match git.output().await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("the demo needs git, which is not on the PATH; install git and run it again")
        }
        result => result.context("cannot run git")?,
    };
    ensure!(output.status.success(), "git {} failed: {}", arguments[0], String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}
