//! One repository of a job's checkout, and the state that it had before the agent ran.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};

use super::locks::lock_repository;
use super::remote::{self, BaseBranch};
use super::source::{Source, StartPoint};
use super::submodules::{check_out_submodules, list_submodules};
use super::worktree::{WorktreeRoot, WorktreeState};
use crate::execution::JobExecution;
use crate::git::{Git, GitConfig, NestedSnapshot, Repository, Setting, lfs};

pub struct WorkingCopy {
    /// Runs at the top of the working tree, in the job's sandbox.
    pub git: Git,
    pub source: Source,
    pub start: StartPoint,
    /// Whether it was created for this attempt, and so needs its `setup`.
    pub is_new: bool,
    pub signs_commits: bool,
    /// Paths that differ only in letter case then overwrite each other in the working tree.
    ignores_case: bool,
    /// What the job's own git commands need in this repository, and the user has not configured.
    pub missing_settings: Vec<Setting>,
    /// `None` in the runner's own directory, and until the setup has run.
    pub initial_state: Option<InitialState>,
}

pub struct InitialState {
    /// By path, the tree entries that a commit can get although the agent did not change them: the output of `setup`
    /// and `verify`, files that `.gitattributes` converts, and the commit of each submodule.
    pub entries: BTreeMap<Vec<u8>, String>,
    pub nested: NestedSnapshot,
}

impl WorkingCopy {
    /// Creates or reuses the worktree at `index` of `root`.
    pub async fn open_worktree(
        execution: &JobExecution<'_>,
        root: &WorktreeRoot,
        index: usize,
        source: Source,
    ) -> Result<Self> {
        let plan = &execution.plan;
        let repository_lock = lock_repository(execution, &source.parent).await?;
        let start_ref = plan.start.as_deref().filter(|_| index == 0 && plan.has_repository);
        let start = source.fetch_start_point(execution, start_ref).await?;
        let is_new = root.create_worktree(index, &source.parent, &build_state(&source, &start.head)?).await?;
        drop(repository_lock);
        let repository = Repository::open_worktree(&root.get_worktree_path(index))?;
        let copy = Self { is_new, ..Self::open(execution, &repository, source, start).await? };
        if is_new {
            copy.download_content(execution).await?;
        }
        Ok(copy)
    }

    pub async fn open(
        execution: &JobExecution<'_>,
        repository: &Repository,
        source: Source,
        start: StartPoint,
    ) -> Result<Self> {
        let git = Git::open(repository);
        let config = GitConfig::read(&git).await?;
        let mut missing_settings = config.list_missing_defaults();
        let git = execution.confine_git(git.with_settings(missing_settings.clone()));
        for submodule in list_submodules(&git).await {
            let is_missing = |setting: &Setting| config.get_value(&setting.key).is_none();
            missing_settings.extend(submodule.list_settings().into_iter().filter(is_missing));
        }
        let (signs_commits, ignores_case) = (config.signs_commits(), config.is_enabled("core.ignorecase"));
        Ok(Self {
            git,
            source,
            start,
            is_new: false,
            signs_commits,
            ignores_case,
            missing_settings,
            initial_state: None,
        })
    }

    /// Most work needs neither every submodule nor every Git LFS object, so a failure is only recorded.
    async fn download_content(&self, execution: &JobExecution<'_>) -> Result<()> {
        let (git, remote) = (self.git.unconfined(), self.source.remote.as_ref());
        if let Err(error) = lfs::download_objects(&git, remote).await {
            execution.transcript.append(&format!("Some Git LFS files are only pointers: {error:#}"));
        }
        let submodules = list_submodules(&git).await;
        if submodules.is_empty() {
            return Ok(());
        }
        let StartPoint { base, head, base_branch } = &self.start;
        let trusted_commit = match base_branch {
            Some(branch) if branch.head == *head || !execution.plan.has_repository => base.clone(),
            Some(branch) => git.find_merge_base(head, &branch.head).await?.unwrap_or_else(|| branch.head.clone()),
            None if execution.plan.has_repository => return Ok(()),
            None => base.clone(),
        };
        for message in check_out_submodules(&git, remote, &submodules, &trusted_commit).await? {
            execution.transcript.append(&message);
        }
        Ok(())
    }

    /// Call this after the setup of a worktree.
    pub async fn capture_initial_state(&mut self, execution: &JobExecution<'_>) -> Result<()> {
        let gitlinks = self.git.list_gitlinks().await?.into_iter();
        let mut entries =
            BTreeMap::from_iter(gitlinks.map(|gitlink| (gitlink.path.into_os_string().into_vec(), gitlink.entry)));
        if self.may_differ_from_head().await? {
            let tree = self.git.snapshot_working_tree(&execution.get_temporary_index_file()).await?;
            let changes = self.git.diff_trees(&self.start.head, &tree).await?;
            entries.extend(changes.into_iter().map(|change| (change.path, change.new_entry)));
        }
        self.initial_state = Some(InitialState { entries, nested: NestedSnapshot::capture(&self.git).await? });
        Ok(())
    }

    /// False if hashing every file is certain to find no change, which saves that time in a large repository.
    async fn may_differ_from_head(&self) -> Result<bool> {
        const UNCONVERTED_FILES: &str = ":(exclude,attr:!text !eol !crlf !filter !ident !working-tree-encoding)";
        Ok(!self.is_new
            || self.source.planned.setup.is_some()
            || self.ignores_case
            || !self.git.run_for_bytes(&["ls-files", "--", ".", UNCONVERTED_FILES]).await?.is_empty())
    }

    pub async fn get_state(&self) -> Result<WorktreeState> {
        build_state(&self.source, &self.git.resolve_commit("HEAD").await?)
    }

    /// The commit that `branch` points to at the code host, or in the runner's own repository.
    pub async fn fetch_branch_head(&self, execution: &JobExecution<'_>, branch: &str) -> Result<String> {
        let Source { parent, remote, .. } = &self.source;
        let _repository_lock = lock_repository(execution, parent).await?;
        remote::fetch_ref(parent, remote.as_ref().filter(|_| execution.plan.has_repository), branch).await
    }

    /// The head of the base branch. It is fetched again if the job may have fetched, and so merged, a later one.
    pub async fn refresh_base_branch(&self, execution: &JobExecution<'_>) -> Option<String> {
        let Source { parent, remote, .. } = &self.source;
        let BaseBranch { name, head } = self.start.base_branch.as_ref()?;
        let tracked_head = self.git.resolve_commit(&remote::format_tracking_ref(name)).await;
        if tracked_head.is_ok_and(|tracked_head| tracked_head == *head) && !self.git.has_state_file("FETCH_HEAD") {
            return Some(head.clone());
        }
        let fetch = async {
            let _repository_lock = lock_repository(execution, parent).await.ok()?;
            remote::fetch_branch(parent, remote.as_ref()?, name).await.ok()
        };
        let branch = execution.stop.run_until_cancelled(fetch).await.flatten();
        Some(branch.map_or_else(|| head.clone(), |branch| branch.head))
    }
}

fn build_state(source: &Source, head: &str) -> Result<WorktreeState> {
    let repository = source.parent.repository.as_ref().context("the worktree has no parent repository")?;
    Ok(WorktreeState {
        common_directory: repository.common_directory.clone(),
        head: head.to_owned(),
        setup: source.planned.setup.clone(),
    })
}
