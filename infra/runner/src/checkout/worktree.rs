//! The directory that holds a job's worktrees: locking, reusing and removing it, without losing work that only it has.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};

use super::locks::try_lock_worktree;
use crate::execution::JobExecution;
use crate::git::{Git, GitConfig, IGNORE_NESTED_CHANGES, NestedSnapshot, Repository};
use crate::util::{copy_directory, hash_to_file_name, list_entries, remove_path};

const MAX_IDLE_TIME: Duration = days(1);

/// What makes a worktree equivalent to a new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorktreeState {
    pub common_directory: PathBuf,
    pub head: String,
    pub setup: Option<String>,
}

/// It is stored beside the root directory, where a job cannot write it.
#[derive(Default, Serialize, Deserialize)]
struct Layout {
    /// The subdirectories that are worktrees. If empty, the root directory itself is one.
    directories: Vec<String>,
    /// The state of each worktree, if the last job committed all of its work.
    idle_states: Vec<WorktreeState>,
}

/// One worktree, or a directory of several.
pub struct WorktreeRoot {
    pub path: PathBuf,
    kept_directory: PathBuf,
    /// As the last job left it.
    layout: Layout,
    /// Keeps other jobs out.
    _lock: File,
}

impl WorktreeRoot {
    /// `directories` are the names of its worktrees, or empty for a single one.
    ///
    /// An agent finds a conversation by its working directory, so a thread keeps its path unless another job has it.
    pub async fn acquire(execution: &JobExecution<'_>, directories: Vec<String>) -> Result<Self> {
        let worktrees_directory = execution.host.runner.data_directory.join("worktrees");
        for name in [hash_to_file_name(&execution.plan.thread), format!("job{}", execution.job.id)] {
            let Some(mut root) = Self::try_lock(worktrees_directory.join(name))? else { continue };
            if root.layout.directories != directories {
                root.remove_stale_worktrees().await?;
                root.layout = Layout { directories, idle_states: Vec::new() };
            }
            root.save_idle_states(Vec::new())?;
            return Ok(root);
        }
        bail!("the worktree of job {} is locked by another process", execution.job.id)
    }

    fn try_lock(path: PathBuf) -> Result<Option<Self>> {
        let Some(lock) = try_lock_worktree(&path)? else { return Ok(None) };
        let json = std::fs::read(path.with_extension("json")).unwrap_or_default();
        let layout = serde_json::from_slice(&json).unwrap_or_default();
        let kept_directory = path.parent().unwrap_or(&path).with_file_name("kept");
        Ok(Some(Self { path, kept_directory, layout, _lock: lock }))
    }

    /// With one state for each worktree, marks them as reusable.
    pub fn save_idle_states(&self, idle_states: Vec<WorktreeState>) -> Result<()> {
        let layout = Layout { directories: self.layout.directories.clone(), idle_states };
        Ok(std::fs::write(self.path.with_extension("json"), serde_json::to_vec(&layout)?)?)
    }

    pub fn get_worktree_path(&self, index: usize) -> PathBuf {
        self.layout.directories.get(index).map_or_else(|| self.path.clone(), |name| self.path.join(name))
    }

    /// Ensures that the worktree at `index` is in `state`, apart from its setup. Returns whether it is a new one.
    pub async fn create_worktree(&self, index: usize, parent: &Git, state: &WorktreeState) -> Result<bool> {
        let path = self.get_worktree_path(index);
        if self.layout.idle_states.get(index) == Some(state)
            && let Ok(repository) = Repository::open_worktree(&path)
            && Git::open(&repository).resolve_commit("HEAD").await.is_ok_and(|head| head == state.head)
        {
            return Ok(false);
        }
        self.remove_stale_worktree(index).await?;
        // The Git LFS objects are downloaded afterwards, with the job's credentials.
        let parent = parent.clone().with_variables([("GIT_LFS_SKIP_SMUDGE".into(), "1".into())]);
        parent
            .run(&["worktree", "add", "--quiet", "--force", "--detach", &path.to_string_lossy(), &state.head])
            .await?;
        Ok(true)
    }

    /// The visible entries of a directory of several worktrees that are in none of them.
    pub fn list_stray_files(&self) -> Vec<String> {
        let directories = &self.layout.directories;
        let entries = if directories.is_empty() { Vec::new() } else { list_entries(&self.path) };
        let names = entries.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
        names.filter(|name| !name.starts_with('.') && !directories.contains(name)).collect()
    }

    async fn remove_stale_worktrees(&self) -> Result<()> {
        for index in 0..self.layout.directories.len().max(1) {
            self.remove_stale_worktree(index).await?;
        }
        self.remove_directory()
    }

    /// Removes a worktree that an earlier job left behind. Work that no ref contains is committed to a branch first.
    async fn remove_stale_worktree(&self, index: usize) -> Result<()> {
        let path = self.get_worktree_path(index);
        if !path.join(".git").exists() {
            return self.keep_unless_empty(&path);
        }
        let git = Git::open(&Repository::open_worktree(&path)?);
        if !self.layout.idle_states.is_empty() {
            return self.remove_worktree(&git, None).await;
        }
        let git = git.clone().with_settings(GitConfig::read(&git).await?.list_missing_defaults());
        commit_all(&git, "Keep the work of an interrupted job").await?;
        keep_unless_referenced(&git, &git.resolve_commit("HEAD").await?).await?;
        self.remove_worktree(&git, Some(&NestedSnapshot::default())).await
    }

    /// Each submodule or nested repository that has changed since `initial_nested` is moved to `kept` first.
    pub async fn remove_worktree(&self, git: &Git, initial_nested: Option<&NestedSnapshot>) -> Result<()> {
        if let Some(initial) = initial_nested {
            for path in NestedSnapshot::capture(git).await?.list_changes_since(initial).keys() {
                self.keep_nested_repository(git, &git.directory.join(path)).await?;
            }
        }
        for commit in list_departed_commits(git) {
            keep_unless_referenced(git, &commit).await?;
        }
        git.unconfined().run(&["worktree", "remove", "--force", &git.directory.to_string_lossy()]).await.map(drop)
    }

    /// A submodule's git directory is deleted with the worktree, so it is copied into the submodule.
    async fn keep_nested_repository(&self, git: &Git, path: &Path) -> Result<()> {
        let modules_directory = git.repository.as_ref().map(|repository| repository.git_directory.join("modules"));
        let git_directory = Repository::open_worktree(path).ok().map(|repository| repository.git_directory);
        let git_directory = git_directory.filter(|path| modules_directory.is_some_and(|root| path.starts_with(root)));
        let destination = self.move_to_kept(path, "nested-")?;
        if let Some(git_directory) = git_directory {
            let dot_git = destination.join(".git");
            remove_path(&dot_git)?;
            copy_directory(&git_directory, &dot_git)?;
            let config_file = dot_git.join("config").to_string_lossy().into_owned();
            let arguments = ["config", "--file", &config_file, "--unset", "core.worktree"];
            Git::without_repository(Path::new("/")).run_for_output(&arguments).await?;
        }
        Ok(())
    }

    /// Call this after its worktrees have been removed.
    pub fn remove_directory(&self) -> Result<()> {
        self.keep_unless_empty(&self.path)?;
        remove_path(&self.path.with_extension("json"))
    }

    fn keep_unless_empty(&self, directory: &Path) -> Result<()> {
        if list_entries(directory).is_empty() {
            return remove_path(directory);
        }
        self.move_to_kept(directory, "files-").map(drop)
    }

    fn move_to_kept(&self, directory: &Path, prefix: &str) -> Result<PathBuf> {
        std::fs::create_dir_all(&self.kept_directory)?;
        let destination = tempfile::Builder::new().prefix(prefix).tempdir_in(&self.kept_directory)?.keep();
        std::fs::rename(directory, &destination)?;
        tracing::warn!("the work in {} is kept in {}", directory.display(), destination.display());
        Ok(destination)
    }
}

/// The commits that a `git checkout` or `git switch` in the worktree has left. Its reflog is deleted with it.
fn list_departed_commits(git: &Git) -> Vec<String> {
    let path = git.repository.as_ref().map(|repository| repository.git_directory.join("logs/HEAD"));
    let reflog = path.filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    let parse_old_commit = |line: &str| {
        let (commit, _) = line.split_once(' ').filter(|_| line.contains("\tcheckout: "))?;
        (commit.len() >= 40 && commit.bytes().all(|digit| digit.is_ascii_hexdigit())).then(|| commit.to_owned())
    };
    String::from_utf8_lossy(&reflog).lines().filter_map(parse_old_commit).collect()
}

/// Creates a branch for `commit` if no ref contains it.
async fn keep_unless_referenced(git: &Git, commit: &str) -> Result<()> {
    if git.run(&["for-each-ref", "--count=1", "--contains", commit]).await?.is_empty() {
        let branch = format!("beckon/kept-{}", &commit[..12]);
        git.run(&["branch", &branch, commit]).await?;
        tracing::warn!("commit {commit} is kept on the branch {branch}");
    }
    Ok(())
}

/// Removes each unlocked worktree root whose lock file is older than [`MAX_IDLE_TIME`].
pub async fn remove_idle_worktrees(worktrees_directory: &Path) -> Result<()> {
    for lock_path in list_entries(worktrees_directory) {
        let is_idle = lock_path.extension().is_some_and(|extension| extension == "lock")
            && lock_path.symlink_metadata()?.modified()?.elapsed().is_ok_and(|idle_time| idle_time > MAX_IDLE_TIME);
        if is_idle && let Some(root) = WorktreeRoot::try_lock(lock_path.with_extension(""))? {
            root.remove_stale_worktrees().await?;
            std::fs::remove_file(lock_path)?;
        }
    }
    Ok(())
}

/// Also concludes a merge whose result equals the current commit.
pub async fn commit_all(git: &Git, message: &str) -> Result<()> {
    let status = git.run(&["status", "--porcelain", "--untracked-files=normal", IGNORE_NESTED_CHANGES]).await?;
    if !status.is_empty() || git.has_state_file("MERGE_HEAD") {
        git.stage_all().await?;
        git.run(&["commit", "--quiet", "--no-gpg-sign", "--allow-empty", "--message", message]).await?;
    }
    Ok(())
}
