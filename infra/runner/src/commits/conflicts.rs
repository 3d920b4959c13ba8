//! Detecting merge conflicts that a job has not resolved.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use beckon_domain::util::text;

use super::range::{Baseline, CommitRange};
use crate::git::{Git, IGNORE_NESTED_CHANGES};

const DEFAULT_MARKER_SIZE: usize = 7;

#[derive(Debug, thiserror::Error)]
pub enum UnresolvedConflict {
    #[error("a rebase is unfinished")]
    Rebase,
    #[error("there are unresolved conflicts in {}", text::format_list(.0))]
    Paths(Vec<String>),
}

/// Stages the unmerged paths, if there are any, and checks that the job has at least edited each of them. An agent that
/// cannot run git resolves a conflict without staging it.
pub async fn find_untouched_conflict(git: &Git) -> Result<Option<UnresolvedConflict>> {
    if git.has_state_file("rebase-merge") || git.has_state_file("rebase-apply") {
        return Ok(Some(UnresolvedConflict::Rebase));
    }
    let entries = git.run_for_list(&["ls-files", "-z", "--unmerged"]).await?;
    let mut paths = BTreeSet::from_iter(entries.iter().filter_map(|entry| Some(entry.split_once('\t')?.1.to_owned())));
    if paths.is_empty() {
        return Ok(None);
    }
    git.stage_all().await?;
    // `AUTO_MERGE` is the tree that the merge wrote to the working tree.
    let arguments = ["diff-index", "-z", "--cached", "--name-only", IGNORE_NESTED_CHANGES, "AUTO_MERGE", "--"];
    for edited_path in git.run_for_list(&arguments).await.unwrap_or_default() {
        paths.remove(&edited_path);
    }
    Ok((!paths.is_empty()).then(|| UnresolvedConflict::Paths(Vec::from_iter(paths))))
}

/// Fails if a file of `range.head` has more conflict markers than it has in the base and in the merged base branch.
pub async fn require_no_markers(git: &Git, range: &CommitRange, baseline: &Baseline) -> Result<()> {
    let options = ["diff-tree", "-r", "-z", "--name-only", "--find-renames", "--pickaxe-regex", "-S^(<{7,}|>{7,}) "];
    let mut candidates = BTreeSet::from_iter(baseline.conflicted_paths.iter().cloned());
    candidates.extend(git.run_for_list(&[&options[..], &[&range.base, &range.head, "--"]].concat()).await?);
    let mut paths = Vec::new();
    for path in candidates {
        let attribute = git.run_for_list(&["check-attr", "-z", "conflict-marker-size", "--", &path]).await?;
        let marker_size = attribute.last().and_then(|size| size.parse().ok()).unwrap_or(DEFAULT_MARKER_SIZE);
        let count_in = async |commit: &str| {
            let content = git.run_for_bytes(&["cat-file", "blob", &format!("{commit}:{path}")]).await;
            count_markers(&content.unwrap_or_default(), marker_size, baseline.conflicted_paths.contains(&path))
        };
        let mut known_count = count_in(&range.base).await;
        if let Some(merged_commit) = &baseline.merged_commit {
            known_count += count_in(merged_commit).await;
        }
        if count_in(&range.head).await > known_count {
            paths.push(path);
        }
    }
    ensure!(paths.is_empty(), UnresolvedConflict::Paths(paths));
    Ok(())
}

/// A line of `=` is also a heading's underline, so it counts only in a file that `had_conflict`.
fn count_markers(content: &[u8], marker_size: usize, had_conflict: bool) -> usize {
    let is_marker = |line: &&[u8]| {
        let Some((marker @ [first, ..], rest)) = line.trim_ascii_end().split_at_checked(marker_size) else {
            return false;
        };
        marker.iter().all(|byte| byte == first)
            && match first {
                b'<' | b'>' | b'|' => rest.starts_with(b" "),
                b'=' => had_conflict && rest.is_empty(),
                _ => false,
            }
    };
    content.split(|byte| *byte == b'\n').filter(is_marker).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_markers_of_the_configured_size_count() {
        let conflict = "<<<<<<< HEAD\r\na\n||||||| base\nb\n=======\r\nc\n>>>>>>> main\n";
        for (content, marker_size, had_conflict, expected) in [
            (conflict, 7, true, 4),
            (conflict, 7, false, 3),
            (conflict, 32, true, 0),
            (conflict, 0, true, 0),
            ("Heading\n========\n >>>>>>> a\n>>>>>>>> a\n>>> 1 + 1\n<<<<<<<\n", 7, true, 0),
        ] {
            assert_eq!(count_markers(content.as_bytes(), marker_size, had_conflict), expected, "{content}");
        }
    }
}
