//! Separating what a job did from what it merged from the base branch.

use anyhow::Result;

use crate::git::Git;

/// The commits from `base` to `head` that the base branch does not have.
#[derive(Clone)]
pub struct CommitRange {
    pub base: String,
    pub head: String,
    /// The head of the base branch, as the runner fetched it.
    pub upstream: Option<String>,
}

/// The content that a head would have if the job had only merged the base branch.
pub struct Baseline {
    pub tree: String,
    /// The commit of the base branch that was merged.
    pub merged_commit: Option<String>,
    pub conflicted_paths: Vec<String>,
}

impl CommitRange {
    /// Appends the range to `options`, a command such as `git log`.
    pub async fn run_git(&self, git: &Git, options: &[&str]) -> Result<Vec<u8>> {
        git.run_for_bytes(&[options, &self.list_revisions(), &["--"]].concat()).await
    }

    pub fn list_revisions(&self) -> Vec<&str> {
        [&self.head, "--not", &self.base].into_iter().chain(self.upstream.as_deref()).collect()
    }

    /// Parents come before their children.
    pub async fn list_commits(&self, git: &Git) -> Result<Vec<String>> {
        let output = self.run_git(git, &["rev-list", "--topo-order", "--reverse"]).await?;
        Ok(String::from_utf8_lossy(&output).lines().map(str::to_owned).collect())
    }

    /// The latest commit of the base branch that `commit` contains.
    pub async fn find_fork_point(&self, git: &Git, commit: &str) -> Result<Option<String>> {
        match &self.upstream {
            Some(upstream) => git.find_merge_base(commit, upstream).await,
            None => Ok(None),
        }
    }

    pub async fn compute_baseline(&self, git: &Git, commit: &str) -> Result<Baseline> {
        if self.upstream.as_ref() != Some(&self.base)
            && let Some(fork_point) = self.find_fork_point(git, commit).await?
            && !git.is_ancestor(&fork_point, &self.base).await?
        {
            let merged = git.merge_commits(&self.base, &fork_point).await?;
            let merged_commit = Some(fork_point);
            return Ok(Baseline { tree: merged.tree, merged_commit, conflicted_paths: merged.conflicted_paths });
        }
        Ok(Baseline { tree: git.resolve_tree(&self.base).await?, merged_commit: None, conflicted_paths: Vec::new() })
    }
}
