//! Choosing the repositories that a job's worktrees are created from, and fetching the commits that they start at.

use anyhow::{Context, Result, bail};
use beckon_api_types::runner::Remote;
use beckon_domain::job::{Commits, PlannedRepository};
use beckon_domain::util::text;

use super::bundle::import_commits;
use super::locks::lock_repository;
use super::remote::{self, BaseBranch, ResolvedRemote};
use crate::execution::JobExecution;
use crate::git::{self, Git, Repository};
use crate::util::hash_to_file_name;

/// One repository of a job.
pub struct Source {
    /// Its `name` is empty if the workspace does not list the repository.
    pub planned: PlannedRepository,
    /// The runner's own repository, or its bare clone.
    pub parent: Git,
    pub remote: Option<Remote>,
    /// The commits of earlier steps and attempts.
    pub previous_commits: Option<Commits>,
}

pub struct StartPoint {
    /// The commit that the job's commits, and those of earlier steps, are based on.
    pub base: String,
    /// The commit that this attempt starts from.
    pub head: String,
    pub base_branch: Option<BaseBranch>,
}

/// Empty if the job has no code host connection and the runner was not started in a repository.
pub async fn list_sources(execution: &JobExecution<'_>) -> Result<Vec<Source>> {
    let plan = &execution.plan;
    if !plan.has_repository {
        let Some(repository) = &execution.host.repository else { return Ok(Vec::new()) };
        return Ok(vec![open_own_repository(execution, repository).await?]);
    }
    let mut sources = Vec::new();
    for planned in &plan.repositories {
        let (remote, parent) = match remote::resolve_remote(execution, Some(&planned.name)).await? {
            ResolvedRemote { remote, local_clone: Some(local_clone), is_origin: true } => (remote, local_clone),
            // In a clone of a fork, `origin/BASE` is the fork's branch.
            ResolvedRemote { remote, .. } => {
                let bare_clone = open_bare_clone(execution, &remote).await?;
                (remote, bare_clone)
            }
        };
        sources.push(Source { planned: planned.clone(), parent, remote: Some(remote), previous_commits: None });
    }
    for commits in plan.list_commits() {
        let name = commits.repository.as_deref();
        let is_owner = |source: &&mut Source| name.is_none_or(|name| text::eq_ignore_case(name, &source.planned.name));
        let source = sources.iter_mut().find(is_owner).with_context(|| {
            format!("job {} has commits in {}, which is not a repository of this job", commits.job, name.unwrap_or("?"))
        })?;
        source.previous_commits = Some(commits.clone());
    }
    Ok(sources)
}

/// It gets the options of the planned repository that its `origin` names, or else those of the first.
pub async fn open_own_repository(execution: &JobExecution<'_>, repository: &Repository) -> Result<Source> {
    let plan = &execution.plan;
    if let Some(commits) = plan.other_commits.first() {
        bail!("job {} has commits in several repositories, but this job has only the runner's own", commits.job);
    }
    let parent = Git::open(repository);
    let remote = remote::find_origin(&parent).await;
    let is_origin = |planned: &&PlannedRepository| {
        remote.as_ref().is_some_and(|remote| git::is_url_of_repository(&remote.url, &planned.name))
    };
    let planned = plan.repositories.iter().find(is_origin).or(plan.repositories.first()).cloned().unwrap_or_default();
    Ok(Source { planned, parent, remote, previous_commits: plan.commits.clone() })
}

/// The runner's bare clone of `remote`, which is created empty if it does not exist.
async fn open_bare_clone(execution: &JobExecution<'_>, remote: &Remote) -> Result<Git> {
    let directory = execution.host.runner.data_directory.join("repositories").join(hash_to_file_name(&remote.url));
    std::fs::create_dir_all(&directory)?;
    let git = Git::open(&Repository::new(directory.clone(), None));
    let _repository_lock = lock_repository(execution, &git).await?;
    // These commands replace the configuration file, which would unprotect it in the sandbox of a running job.
    if remote::find_origin(&git).await.is_none() {
        Git::in_directory(&directory).run(&["init", "--quiet", "--bare"]).await?;
        git.run(&["remote", "add", "--", "origin", &remote.url]).await?;
    }
    Ok(git)
}

impl Source {
    /// `start_ref` is the ref to start from instead of the base branch. The caller holds the repository's lock.
    pub async fn fetch_start_point(&self, execution: &JobExecution<'_>, start_ref: Option<&str>) -> Result<StartPoint> {
        let base_branch = match &self.remote {
            Some(remote) => self.fetch_base_branch(execution, remote, start_ref.is_some()).await?,
            None => None,
        };
        if let Some(commits) = &self.previous_commits {
            if self.parent.resolve_commit(&commits.head).await.is_err() {
                import_commits(execution, &self.parent, commits, self.remote.as_ref(), &[]).await?;
            }
            return Ok(StartPoint { base: commits.base.clone(), head: commits.head.clone(), base_branch });
        }
        let head = match (start_ref, &base_branch) {
            (Some(start_ref), _) => remote::fetch_ref(&self.parent, self.remote.as_ref(), start_ref).await?,
            (None, Some(branch)) if !self.starts_from_head(execution, branch).await? => branch.head.clone(),
            (None, None) if execution.plan.has_repository => bail!("{} has no default branch", self.planned.name),
            (None, _) => {
                let local_branch = self.planned.base_branch.as_ref().map(|name| format!("refs/heads/{name}"));
                remote::fetch_ref(&self.parent, None, local_branch.as_deref().unwrap_or("HEAD")).await?
            }
        };
        Ok(StartPoint { base: head.clone(), head, base_branch })
    }

    async fn fetch_base_branch(
        &self,
        execution: &JobExecution<'_>,
        remote: &Remote,
        has_start_ref: bool,
    ) -> Result<Option<BaseBranch>> {
        let result = match &self.planned.base_branch {
            Some(name) => remote::fetch_branch(&self.parent, remote, name).await.map(Some),
            None => remote::fetch_default_branch(&self.parent, remote).await,
        };
        let name = self.planned.base_branch.as_deref().unwrap_or("HEAD");
        // A run may depend on code that was just merged. A lone job on the user's clone also works offline, and the
        // branch of a push may since have been deleted.
        let is_required = !has_start_ref && (execution.plan.has_repository || execution.job.run.is_some());
        match result.with_context(|| format!("cannot fetch the base branch {name} of {}", remote.name)) {
            Err(error) if !is_required => {
                execution.transcript.append(&format!("{error:#}"));
                Ok(None)
            }
            result => result,
        }
    }

    /// Whether the job is about what the user has checked out, and that is not merely an outdated `base_branch`.
    async fn starts_from_head(&self, execution: &JobExecution<'_>, base_branch: &BaseBranch) -> Result<bool> {
        let plan = &execution.plan;
        if plan.has_repository || !plan.starts_from_head || self.planned.base_branch.is_some() {
            return Ok(false);
        }
        let is_on_base_branch = self.parent.run(&["branch", "--show-current"]).await? == base_branch.name;
        Ok(!is_on_base_branch || !self.parent.is_ancestor("HEAD", &base_branch.head).await?)
    }
}
