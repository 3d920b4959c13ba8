//! A job's working directory: a git worktree for each of its repositories, or the runner's own directory.

mod bundle;
mod locks;
pub mod remote;
mod source;
mod submodules;
mod working_copy;
mod worktree;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use beckon_api_types::runner::Remote;
use beckon_domain::config::resources::CheckoutMode;
use tokio::sync::MutexGuard;

pub use self::bundle::{LFS_REF_PREFIX, import_commits};
pub use self::locks::lock_repository;
use self::source::{Source, StartPoint};
pub use self::submodules::list_submodules;
pub use self::working_copy::WorkingCopy;
use self::worktree::WorktreeRoot;
pub use self::worktree::commit_all;
use crate::environment::Variables;
use crate::execution::JobExecution;
use crate::git::{self, Git, IGNORE_NESTED_CHANGES, NestedSnapshot, RepositorySnapshot, Setting};

pub struct Checkout<'a> {
    /// The agent's working directory.
    pub directory: PathBuf,
    /// Empty outside a repository, and in one that has no commits.
    pub working_copies: Vec<WorkingCopy>,
    /// The tokens and git settings of the job's commands.
    pub variables: Variables,
    location: Location<'a>,
}

enum Location<'a> {
    Worktrees(WorktreeRoot),
    /// The runner's own repository.
    InPlace {
        git: Git,
        snapshot_lock: MutexGuard<'a, Option<RepositorySnapshot>>,
        initial: UncommittedChanges,
    },
    /// The runner's working directory, which is not in a repository.
    PlainDirectory,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WorktreeDisposal {
    /// A later step reuses the worktrees and their build caches, unless they have been idle for a day.
    Reuse,
    /// They hold work that is not committed. The next job that needs the directory commits it to a branch.
    Preserve,
    Remove,
}

impl<'a> Checkout<'a> {
    pub async fn open(execution: &JobExecution<'a>) -> Result<Self> {
        if execution.plan.session.checkout != Some(CheckoutMode::InPlace) {
            let sources = source::list_sources(execution).await?;
            if !sources.is_empty() {
                return Self::open_worktrees(execution, sources).await;
            }
        }
        Self::open_in_place(execution).await
    }

    async fn open_worktrees(execution: &JobExecution<'a>, sources: Vec<Source>) -> Result<Self> {
        let directories = sources.iter().filter(|_| sources.len() > 1).map(|source| source.planned.directory.clone());
        let root = WorktreeRoot::acquire(execution, directories.collect()).await?;
        let mut working_copies = Vec::new();
        for (index, source) in sources.into_iter().enumerate() {
            working_copies.push(WorkingCopy::open_worktree(execution, &root, index, source).await?);
        }
        let mut access = execution.access.borrow_mut();
        access.repositories.extend(working_copies.iter().filter_map(|copy| copy.git.repository.clone()));
        access.directories.push(root.path.clone());
        let remotes = Vec::from_iter(working_copies.iter().filter_map(|copy| copy.source.remote.clone()));
        let variables = build_variables(execution, &working_copies, &remotes)?;
        Ok(Self { directory: root.path.clone(), working_copies, variables, location: Location::Worktrees(root) })
    }

    async fn open_in_place(execution: &JobExecution<'a>) -> Result<Self> {
        let host = execution.host;
        let mut working_copies = Vec::new();
        let mut location = Location::PlainDirectory;
        if let Some(repository) = &host.repository {
            let git = execution.confine_git(Git::open(repository));
            let mut snapshot_lock = host.in_place_lock.lock().await;
            *snapshot_lock = None;
            if let Ok(head) = git.resolve_commit("HEAD").await {
                let source = source::open_own_repository(execution, repository).await?;
                let base = source.previous_commits.as_ref().map_or(&head, |commits| &commits.base).clone();
                let start = StartPoint { base, head, base_branch: None };
                working_copies.push(WorkingCopy::open(execution, repository, source, start).await?);
            }
            location = Location::InPlace { initial: UncommittedChanges::read(&git).await, git, snapshot_lock };
            execution.access.borrow_mut().repositories.push(repository.clone());
        }
        let mut remotes = Vec::new();
        if execution.plan.has_repository {
            let name = working_copies.first().map(|copy| copy.source.planned.name.as_str());
            remotes.push(remote::resolve_remote(execution, name).await?.remote);
            if let Some(copy) = working_copies.first_mut() {
                copy.source.remote = remotes.first().cloned();
            }
        }
        let variables = build_variables(execution, &working_copies, &remotes)?;
        Ok(Self { directory: host.runner.working_directory.clone(), working_copies, variables, location })
    }

    pub fn has_worktrees(&self) -> bool {
        matches!(self.location, Location::Worktrees(_))
    }

    /// The working directory of steps other than an agent's.
    pub fn get_step_directory(&self) -> &Path {
        self.working_copies.first().filter(|_| self.has_worktrees()).map_or(&self.directory, |copy| &copy.git.directory)
    }

    pub fn require_first_repository(&self) -> Result<&WorkingCopy> {
        self.working_copies.first().context("the job's directory is not in a git repository that has a commit")
    }

    /// Records what the worktrees contain before the agent runs.
    pub async fn capture_initial_state(&mut self, execution: &JobExecution<'_>) -> Result<()> {
        if self.has_worktrees() {
            for copy in &mut self.working_copies {
                copy.capture_initial_state(execution).await?;
            }
        }
        Ok(())
    }

    /// The files that the job created beside its worktrees.
    pub fn list_stray_files(&self) -> Vec<String> {
        match &self.location {
            Location::Worktrees(root) => root.list_stray_files(),
            Location::InPlace { .. } | Location::PlainDirectory => Vec::new(),
        }
    }

    /// Whether an in-place job left uncommitted changes. They are not committed for it, because some may be a user's.
    pub async fn has_new_uncommitted_changes(&self) -> bool {
        let Location::InPlace { git, initial, .. } = &self.location else { return false };
        let UncommittedChanges { diff, nested } = UncommittedChanges::read(git).await;
        (!diff.is_empty() && diff != initial.diff) || !nested.list_changes_since(&initial.nested).is_empty()
    }

    pub async fn close(mut self, execution: &JobExecution<'_>, disposal: WorktreeDisposal) -> Result<()> {
        let runner = execution.host.runner;
        match &mut self.location {
            Location::InPlace { git, snapshot_lock, .. } if runner.watch => {
                // The watcher resumes from here, so it does not report the job's own changes.
                **snapshot_lock = RepositorySnapshot::capture(&git.unconfined(), &runner.data_directory).await.ok();
            }
            Location::Worktrees(root) => {
                dispose_worktrees(root, &self.working_copies, disposal).await?;
                worktree::remove_idle_worktrees(&runner.data_directory.join("worktrees")).await?;
            }
            Location::InPlace { .. } | Location::PlainDirectory => {}
        }
        Ok(())
    }
}

async fn dispose_worktrees(root: &WorktreeRoot, copies: &[WorkingCopy], disposal: WorktreeDisposal) -> Result<()> {
    match disposal {
        WorktreeDisposal::Preserve => Ok(()),
        WorktreeDisposal::Reuse => {
            let mut states = Vec::new();
            for copy in copies {
                states.push(copy.get_state().await?);
            }
            root.save_idle_states(states)
        }
        WorktreeDisposal::Remove => {
            for copy in copies {
                root.remove_worktree(&copy.git, copy.initial_state.as_ref().map(|state| &state.nested)).await?;
            }
            root.remove_directory()
        }
    }
}

/// Each working copy's settings apply only to it, so they do not affect a repository that its tests create.
fn build_variables(execution: &JobExecution<'_>, copies: &[WorkingCopy], remotes: &[Remote]) -> Result<Variables> {
    let mut settings = Vec::from_iter(remotes.iter().filter_map(git::build_credential_setting));
    for (index, copy) in copies.iter().enumerate().filter(|(_, copy)| !copy.missing_settings.is_empty()) {
        let Some(repository) = &copy.git.repository else { continue };
        let file = execution.get_scratch_file(&format!("gitconfig-{index}"));
        std::fs::write(&file, String::from_iter(copy.missing_settings.iter().map(Setting::format_section)))?;
        let directory = repository.git_directory.to_string_lossy().into_owned();
        let escape = |pattern: String, special: &str| pattern.replace(special, &format!("\\{special}"));
        let pattern = ["\\", "[", "*", "?"].into_iter().fold(directory, escape);
        settings.push(Setting::new(format!("includeif.gitdir:{pattern}.path"), file.to_string_lossy()));
    }
    let mut variables = git::to_config_variables(&settings);
    let token = remotes.first().and_then(|remote| remote.token.as_ref());
    variables.extend(token.map(|token| ("GH_TOKEN".into(), token.into())));
    Ok(variables)
}

struct UncommittedChanges {
    /// Empty for a clean working copy, and different whenever its uncommitted changes differ.
    diff: Vec<u8>,
    nested: NestedSnapshot,
}

impl UncommittedChanges {
    async fn read(git: &Git) -> Self {
        let status = ["status", "--porcelain", "--untracked-files=all", IGNORE_NESTED_CHANGES];
        let mut diff = git.run_for_bytes(&status).await.unwrap_or_default();
        let arguments = ["diff", "--no-ext-diff", "--no-textconv", IGNORE_NESTED_CHANGES, "HEAD"];
        diff.extend(git.run_for_bytes(&arguments).await.unwrap_or_default());
        Self { diff, nested: NestedSnapshot::capture(git).await.unwrap_or_default() }
    }
}
