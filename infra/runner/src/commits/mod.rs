//! Turning what a job left in its checkout into commits that can be published without force.

mod bundle;
mod conflicts;
mod nested_work;
mod range;
mod rewrite;

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow};

use self::bundle::Change;
pub use self::bundle::CommitBundle;
pub use self::conflicts::UnresolvedConflict;
use self::nested_work::NestedWork;
use self::range::CommitRange;
use crate::checkout::{Checkout, WorkingCopy, commit_all};
use crate::execution::JobExecution;
use crate::git::TreeChange;

/// The work in one repository, which is on the job's local branch.
pub struct CommittedWork<'a> {
    working_copy: &'a WorkingCopy,
    range: CommitRange,
    unresolved_conflict: Option<UnresolvedConflict>,
    nested_work: NestedWork,
}

/// The paths, relative to the checkout, of work that is in no commit.
#[derive(Default)]
pub struct UnpublishableWork {
    pub edited_submodules: Vec<String>,
    pub other_paths: Vec<String>,
}

/// Commits the uncommitted changes of each worktree, and points the job's local branch at its head.
pub async fn commit_checkout<'a>(
    execution: &JobExecution<'_>,
    checkout: &'a Checkout<'_>,
) -> Result<Vec<CommittedWork<'a>>> {
    let mut committed = Vec::new();
    for working_copy in &checkout.working_copies {
        committed.push(commit_working_copy(execution, working_copy).await?);
    }
    Ok(committed)
}

async fn commit_working_copy<'a>(execution: &JobExecution<'_>, copy: &'a WorkingCopy) -> Result<CommittedWork<'a>> {
    let git = &copy.git;
    let mut unresolved_conflict = None;
    let mut nested_work = NestedWork::default();
    if let Some(initial) = &copy.initial_state {
        unresolved_conflict = conflicts::find_untouched_conflict(git).await?;
        commit_all(git, &format_commit_message(execution)).await?;
        nested_work = NestedWork::detect(git, &initial.nested).await?;
    }
    let mut head = git.resolve_commit("HEAD").await?;
    let upstream = if head == copy.start.base { None } else { copy.refresh_base_branch(execution).await };
    if let Some(initial) = &copy.initial_state
        && !(initial.entries.is_empty() && nested_work.dangling_gitlinks.is_empty())
    {
        let is_excluded = |change: &TreeChange| {
            initial.entries.get(&change.path) == Some(&change.new_entry)
                || nested_work.dangling_gitlinks.iter().any(|path| path.as_os_str().as_bytes() == change.path)
        };
        let attempt = CommitRange { base: copy.start.head.clone(), head: head.clone(), upstream: upstream.clone() };
        head = rewrite::exclude_changes(git, &attempt, &execution.get_temporary_index_file(), is_excluded).await?;
        if head != attempt.head {
            git.run(&["reset", "--quiet", "--mixed", &head, "--"]).await?;
        }
    }
    let range = CommitRange { base: copy.start.base.clone(), head, upstream };
    if range.head != range.base {
        update_local_branch(execution, copy, &range.head).await?;
    }
    Ok(CommittedWork { working_copy: copy, range, unresolved_conflict, nested_work })
}

fn format_commit_message(execution: &JobExecution<'_>) -> String {
    let job = &execution.job;
    let ticket_suffix = job.ticket.as_ref().map(|ticket| format!(" on {}", ticket.key)).unwrap_or_default();
    format!("Run {}{ticket_suffix}", job.workflow)
}

async fn update_local_branch(execution: &JobExecution<'_>, copy: &WorkingCopy, head: &str) -> Result<()> {
    let branch_ref = format!("refs/heads/{}", execution.plan.branch);
    copy.git.run(&["update-ref", "--create-reflog", &branch_ref, head]).await.map(drop)
}

pub fn list_unpublishable_work(checkout: &Checkout<'_>, committed: &[CommittedWork<'_>]) -> UnpublishableWork {
    let mut work = UnpublishableWork { other_paths: checkout.list_stray_files(), ..UnpublishableWork::default() };
    for CommittedWork { working_copy, nested_work, .. } in committed {
        let directory = &working_copy.git.directory;
        let directory = directory.strip_prefix(&checkout.directory).unwrap_or(directory);
        let format_path = |path| directory.join(path).display().to_string();
        work.edited_submodules.extend(nested_work.edited_submodules.iter().map(format_path));
        work.other_paths.extend(nested_work.other_paths.iter().map(format_path));
    }
    work
}

/// Checks, signs and bundles the commits of each repository that they change.
pub async fn bundle_commits(execution: &JobExecution<'_>, committed: Vec<CommittedWork<'_>>) -> Result<CommitBundle> {
    let has_siblings = committed.len() > 1;
    let mut changes = Vec::new();
    for work in committed {
        let name = &work.working_copy.source.planned.name;
        let result = prepare_change(execution, work).await;
        changes.extend(if has_siblings { result.with_context(|| format!("in {name}"))? } else { result? });
    }
    bundle::create_bundle(execution, &changes).await
}

/// `None` if the commits change nothing.
async fn prepare_change<'a>(execution: &JobExecution<'_>, work: CommittedWork<'a>) -> Result<Option<Change<'a>>> {
    let CommittedWork { working_copy, mut range, unresolved_conflict, .. } = work;
    let git = &working_copy.git;
    if let Some(conflict) = unresolved_conflict {
        return Err(anyhow!(conflict));
    }
    if range.head == range.base || range.list_commits(git).await?.is_empty() {
        return Ok(None);
    }
    let committed_head = range.head.clone();
    // A new branch has no published history, so its base can follow a merge of the base branch, or a rebase.
    if !execution.plan.updates_pull_request
        && let Some(upstream) = &range.upstream
        && git.is_ancestor(&range.base, upstream).await?
        && let Some(fork_point) = range.find_fork_point(git, &range.head).await?
    {
        range.base = fork_point;
    } else if !git.is_ancestor(&range.base, &range.head).await? {
        range.head = rewrite::restore_history(git, &range, &format_commit_message(execution)).await?;
    }
    let baseline = range.compute_baseline(git, &range.head).await?;
    if baseline.merged_commit.is_none() && baseline.tree == git.resolve_tree(&range.head).await? {
        return Ok(None);
    }
    conflicts::require_no_markers(git, &range, &baseline).await?;
    if working_copy.signs_commits {
        // The commits of earlier steps keep their ids, since they may have been published.
        let is_continued =
            working_copy.initial_state.is_some() && git.is_ancestor(&working_copy.start.head, &range.head).await?;
        let base = if is_continued { &working_copy.start.head } else { &range.base };
        range.head = rewrite::sign_commits(git, &CommitRange { base: base.clone(), ..range.clone() }).await?;
    }
    if range.head != committed_head {
        update_local_branch(execution, working_copy, &range.head).await?;
        if working_copy.initial_state.is_some() {
            git.run(&["checkout", "--quiet", "--detach", &range.head, "--"]).await?;
        }
    }
    Ok(Some(Change { working_copy, range, baseline }))
}
