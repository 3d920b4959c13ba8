//! A snapshot of a repository's head, remote branches, modified files and worktrees, which `--watch` compares.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

use super::{Git, IGNORE_NESTED_CHANGES};

#[derive(Default)]
pub struct RepositorySnapshot {
    /// Empty before the first commit.
    pub head: String,
    /// The commit of each remote-tracking ref.
    pub remote_refs: BTreeMap<String, String>,
    /// The modification time of each file that differs from `head`.
    pub modified_files: BTreeMap<String, Option<SystemTime>>,
    pub worktrees: BTreeSet<String>,
}

impl RepositorySnapshot {
    /// The worktrees in `data_directory` belong to jobs, and are omitted.
    pub async fn capture(git: &Git, data_directory: &Path) -> Result<Self> {
        let remote_refs = git.run(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/remotes"]).await?;
        let remote_refs = remote_refs.lines().filter_map(|line| line.split_once(' '));
        let status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", IGNORE_NESTED_CHANGES];
        let status_lines = git.run_for_list(&status).await?;
        let modified_files = status_lines.iter().filter_map(|line| line.get(3..));
        let get_modified_time = |file: &str| git.directory.join(file).metadata().ok()?.modified().ok();
        let worktree_lines = git.run_for_list(&["worktree", "list", "--porcelain", "-z"]).await?;
        let worktrees = worktree_lines.iter().filter_map(|line| line.strip_prefix("worktree "));
        Ok(Self {
            head: git.resolve_commit("HEAD").await.unwrap_or_default(),
            remote_refs: remote_refs.map(|(name, sha)| (name.to_owned(), sha.to_owned())).collect(),
            modified_files: modified_files.map(|file| (file.to_owned(), get_modified_time(file))).collect(),
            worktrees: worktrees
                .filter(|path| !Path::new(path).starts_with(data_directory))
                .map(str::to_owned)
                .collect(),
        })
    }
}
