//! Rewriting a job's unpublished commits: removing what the agent did not change, restoring history, and signing.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Result, ensure};
use beckon_domain::util::text;

use super::range::CommitRange;
use crate::git::{CommitDraft, Git, TreeChange};

/// Calls `edit` with each commit of `range` and its id, and returns the new head. `edit` returns whether it changed the
/// draft. A commit is dropped if that leaves it with the tree of its only parent.
async fn rewrite_commits(
    git: &Git,
    range: &CommitRange,
    edit: impl AsyncFn(&str, &mut CommitDraft) -> Result<bool>,
) -> Result<String> {
    let mut new_ids: HashMap<String, String> = HashMap::new();
    for id in range.list_commits(git).await? {
        let mut draft = git.read_commit(&id).await?;
        let mut has_new_parent = false;
        for parent in &mut draft.parents {
            if let Some(new_id) = new_ids.get(parent) {
                parent.clone_from(new_id);
                has_new_parent = true;
            }
        }
        // A signature covers the parents.
        draft.is_signed &= !has_new_parent;
        let original_tree = draft.tree.clone();
        if !edit(&id, &mut draft).await? && !has_new_parent {
            continue;
        }
        let new_id = match &draft.parents[..] {
            [parent] if draft.tree != original_tree && git.resolve_tree(parent).await? == draft.tree => parent.clone(),
            _ => git.create_commit(draft).await?,
        };
        new_ids.insert(id, new_id);
    }
    Ok(new_ids.remove(&range.head).unwrap_or_else(|| range.head.clone()))
}

/// Undoes, in each commit of `range`, the changes that `is_excluded` selects. Returns the new head.
pub async fn exclude_changes(
    git: &Git,
    range: &CommitRange,
    index_file: &Path,
    is_excluded: impl Fn(&TreeChange) -> bool,
) -> Result<String> {
    rewrite_commits(git, range, async |id, draft| {
        let baseline = range.compute_baseline(git, id).await?;
        let mut index_lines = Vec::new();
        for change in git.diff_trees(&baseline.tree, &draft.tree).await? {
            // The baseline's version of a conflicted file has conflict markers.
            if is_excluded(&change) && baseline.conflicted_paths.iter().all(|path| path.as_bytes() != change.path) {
                index_lines.extend([change.old_entry.as_bytes(), b"\t", &change.path, b"\0"].concat());
            }
        }
        if index_lines.is_empty() {
            return Ok(false);
        }
        let index = git.with_temporary_index(index_file, &draft.tree).await?;
        index.pipe_bytes(&["update-index", "-z", "--index-info"], &index_lines).await?;
        draft.tree = index.run(&["write-tree"]).await?;
        draft.is_signed = false;
        Ok(true)
    })
    .await
}

/// Signs each commit of `range` that has no signature. Returns the new head.
pub async fn sign_commits(git: &Git, range: &CommitRange) -> Result<String> {
    rewrite_commits(git, range, async |_, draft| Ok(!std::mem::replace(&mut draft.is_signed, true))).await
}

/// For a head that does not descend from `range.base`, which only a force-push could publish. Returns a commit that
/// does: with the same content after a rebase or an amendment, and otherwise a merge.
pub async fn restore_history(git: &Git, range: &CommitRange, message: &str) -> Result<String> {
    let list_authorships = async |range: &CommitRange| {
        let output = range.run_git(git, &["log", "--format=%ae %at"]).await?;
        anyhow::Ok(BTreeSet::from_iter(String::from_utf8_lossy(&output).lines().map(str::to_owned)))
    };
    let dropped = CommitRange { base: range.head.clone(), head: range.base.clone(), upstream: range.upstream.clone() };
    let is_rewrite = !list_authorships(&dropped).await?.is_disjoint(&list_authorships(range).await?);
    let (tree, second_parent) = if is_rewrite {
        (git.resolve_tree(&range.head).await?, range.compute_baseline(git, &range.head).await?.merged_commit)
    } else {
        let merged = git.merge_commits(&range.base, &range.head).await?;
        ensure!(
            merged.conflicted_paths.is_empty(),
            "they do not descend from commit {}, where the job started, and conflict with it in {}",
            range.base,
            text::format_list(&merged.conflicted_paths)
        );
        (merged.tree, Some(range.head.clone()))
    };
    let parents = [range.base.clone()].into_iter().chain(second_parent).collect();
    git.create_commit(CommitDraft { tree, parents, message: format!("{message}\n").into(), ..CommitDraft::default() })
        .await
}
