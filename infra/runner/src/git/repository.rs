//! The directories of a git repository. They are resolved before a job runs, so that no file of the job's can
//! redirect the runner's git to another configuration.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Git;
use crate::util::{hash_to_file_name, remove_path};

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub git_directory: PathBuf,
    /// Holds the configuration, objects and refs. It differs from `git_directory` in a linked worktree.
    pub common_directory: PathBuf,
    /// `None` in a bare repository.
    pub work_tree: Option<PathBuf>,
}

impl Repository {
    /// The `commondir` file is not read: a job can create one in a directory that has none.
    pub fn new(git_directory: PathBuf, work_tree: Option<PathBuf>) -> Self {
        let worktrees = git_directory.parent().filter(|parent| parent.ends_with("worktrees"));
        let common_directory = worktrees.and_then(Path::parent).filter(|path| path.join("objects").is_dir());
        Self { common_directory: common_directory.unwrap_or(&git_directory).to_owned(), git_directory, work_tree }
    }

    /// The linked worktree at `path`, from its `.git` file.
    pub fn open_worktree(path: &Path) -> Result<Self> {
        let pointer = std::fs::read_to_string(path.join(".git"))?;
        let target = pointer.trim_end().strip_prefix("gitdir: ").context("its .git file has no `gitdir`")?;
        Ok(Self::new(path.join(target).canonicalize()?, Some(path.to_owned())))
    }

    /// The repository that contains `directory`, unless a job created it.
    pub async fn discover(directory: &Path, data_directory: &Path) -> Option<Self> {
        let paths =
            Git::in_directory(directory).run(&["rev-parse", "--show-toplevel", "--absolute-git-dir"]).await.ok()?;
        let (work_tree, git_directory) = paths.split_once('\n')?;
        let mut markers = directory.ancestors().map(|path| get_marker_path(&path.join(".git"), data_directory));
        if let Some(marker) = markers.find(|marker| marker.exists()) {
            tracing::warn!(
                "the repository in {work_tree} is ignored because it appeared during a job; check its git \
                 configuration, then delete {}",
                marker.display()
            );
            return None;
        }
        Some(Self::new(git_directory.into(), Some(work_tree.into())))
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_directory != self.common_directory
    }
}

fn get_marker_path(dot_git: &Path, data_directory: &Path) -> PathBuf {
    data_directory.join("locks").join(format!("untrusted-{}", hash_to_file_name(&dot_git.to_string_lossy())))
}

/// The state before a command of the git files that no mount can protect, because they do not exist yet.
pub struct ControlFileSnapshot {
    repositories: Vec<Repository>,
    symlinks: BTreeSet<PathBuf>,
    /// The content of each linked worktree's `.git` file.
    pointers: Vec<(PathBuf, Vec<u8>)>,
    /// Where a new `.git` would change the repository that the runner discovers at its next start.
    missing_dot_gits: Vec<PathBuf>,
}

impl ControlFileSnapshot {
    pub fn capture(repositories: Vec<Repository>, runner_directory: &Path) -> Self {
        let work_trees = repositories.iter().filter_map(|repository| repository.work_tree.as_ref());
        let pointers = work_trees.map(|path| path.join(".git"));
        let dot_gits = runner_directory.ancestors().map(|path| path.join(".git"));
        Self {
            symlinks: list_symlinks(&repositories),
            pointers: pointers.filter_map(|path| Some((path.clone(), std::fs::read(path).ok()?))).collect(),
            missing_dot_gits: dot_gits.take_while(|path| !path.exists()).collect(),
            repositories,
        }
    }

    /// Reverts the control files that the finished command created or changed, before any other git reads them.
    pub fn restore(self, data_directory: &Path) -> Result<()> {
        let redirects = self.repositories.iter().map(|repository| repository.common_directory.join("commondir"));
        for path in list_symlinks(&self.repositories).difference(&self.symlinks).cloned().chain(redirects) {
            remove_path(&path)?;
        }
        for (path, content) in &self.pointers {
            if !path.is_file() || std::fs::read(path).ok().as_ref() != Some(content) {
                remove_path(path)?;
                std::fs::write(path, content)?;
            }
        }
        for dot_git in self.missing_dot_gits.iter().filter(|path| path.exists()) {
            std::fs::write(get_marker_path(dot_git, data_directory), dot_git.as_os_str().as_encoded_bytes())?;
        }
        Ok(())
    }
}

/// Git would read or write the target of a symlink such as `packed-refs` with the rights of the runner.
fn list_symlinks(repositories: &[Repository]) -> BTreeSet<PathBuf> {
    let directories =
        repositories.iter().flat_map(|repository| [&repository.git_directory, &repository.common_directory]);
    let entries = directories.flat_map(std::fs::read_dir).flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path()).collect()
}
