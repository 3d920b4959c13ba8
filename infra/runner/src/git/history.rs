//! Comparing, merging and creating commits and trees, without a working tree.

use std::process::Output;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::{Git, split_at_nul};
use crate::environment::Variables;

/// A signing program can wait indefinitely for a passphrase.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(60);

pub struct MergedTree {
    /// It contains conflict markers if there are conflicts.
    pub tree: String,
    pub conflicted_paths: Vec<String>,
}

/// The entries are a mode and an object id, which are all zeros for a missing file.
pub struct TreeChange {
    pub path: Vec<u8>,
    pub old_entry: String,
    pub new_entry: String,
}

#[derive(Default)]
pub struct CommitDraft {
    pub tree: String,
    pub parents: Vec<String>,
    pub message: Vec<u8>,
    /// The `GIT_AUTHOR_` variables. If empty, the author is the configured identity.
    pub author: Variables,
    pub is_signed: bool,
}

impl CommitDraft {
    /// Parses the output of `git cat-file commit`.
    fn parse(object: &[u8]) -> Option<Self> {
        let header_length = object.windows(2).position(|bytes| bytes == b"\n\n").unwrap_or(object.len());
        let message = object.get(header_length + 2..).unwrap_or_default().to_vec();
        let mut draft = Self { message, ..Self::default() };
        for line in String::from_utf8_lossy(&object[..header_length]).lines() {
            match line.split_once(' ') {
                Some(("tree", tree)) => draft.tree = tree.to_owned(),
                Some(("parent", parent)) => draft.parents.push(parent.to_owned()),
                Some(("gpgsig" | "gpgsig-sha256", _)) => draft.is_signed = true,
                Some(("author", author)) => {
                    let (name, rest) = author.split_once('<')?;
                    let (email, date) = rest.split_once("> ")?;
                    let fields = [("NAME", name.trim()), ("EMAIL", email), ("DATE", &format!("@{date}"))];
                    draft.author =
                        fields.map(|(name, value)| (format!("GIT_AUTHOR_{name}").into(), value.into())).into();
                }
                _ => {}
            }
        }
        Some(draft)
    }
}

impl Git {
    /// For a command whose exit status 1 is an answer. Returns whether the status was 0, and the output.
    async fn run_predicate(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let Output { status, stdout, stderr } = self.run_for_output(arguments).await?;
        if !matches!(status.code(), Some(0 | 1)) {
            bail!(super::describe_failure(arguments, &stderr));
        }
        Ok((status.success(), String::from_utf8_lossy(&stdout).trim_end().to_owned()))
    }

    /// A commit counts as its own ancestor.
    pub async fn is_ancestor(&self, ancestor: &str, descendant: &str) -> Result<bool> {
        Ok(ancestor == descendant
            || self.run_predicate(&["merge-base", "--is-ancestor", ancestor, descendant]).await?.0)
    }

    pub async fn find_merge_base(&self, first: &str, second: &str) -> Result<Option<String>> {
        let (is_found, commit) = self.run_predicate(&["merge-base", first, second]).await?;
        Ok(is_found.then_some(commit))
    }

    pub async fn resolve_tree(&self, revision: &str) -> Result<String> {
        self.run(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{tree}}")]).await
    }

    pub async fn merge_commits(&self, ours: &str, theirs: &str) -> Result<MergedTree> {
        let arguments = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs];
        let output = self.run_predicate(&arguments).await?.1;
        let mut fields = output.split_terminator('\0').map(str::to_owned);
        let tree = fields.next().with_context(|| format!("git merge-tree cannot merge {theirs} into {ours}"))?;
        Ok(MergedTree { tree, conflicted_paths: fields.collect() })
    }

    pub async fn diff_trees(&self, old: &str, new: &str) -> Result<Vec<TreeChange>> {
        let arguments = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new, "--"];
        let output = self.run_for_bytes(&arguments).await?;
        let parse_change = |[header, path]: &[&[u8]; 2]| {
            let header = str::from_utf8(header).ok()?.strip_prefix(':')?;
            let [old_mode, new_mode, old_id, new_id, _] = Vec::from_iter(header.split(' '))[..] else { return None };
            let (old_entry, new_entry) = (format!("{old_mode} {old_id}"), format!("{new_mode} {new_id}"));
            Some(TreeChange { path: path.to_vec(), old_entry, new_entry })
        };
        let fields = Vec::from_iter(split_at_nul(&output));
        fields.as_chunks().0.iter().map(parse_change).collect::<Option<_>>().context("cannot parse git diff-tree")
    }

    pub async fn read_commit(&self, commit: &str) -> Result<CommitDraft> {
        let object = self.run_for_bytes(&["cat-file", "commit", commit]).await?;
        CommitDraft::parse(&object).with_context(|| format!("commit {commit} has a malformed author"))
    }

    /// Signing runs outside the sandbox, which hides the keys.
    pub async fn create_commit(&self, draft: CommitDraft) -> Result<String> {
        let mut arguments = vec!["commit-tree", &draft.tree];
        arguments.extend(draft.parents.iter().flat_map(|parent| ["-p", parent]));
        if !draft.is_signed {
            return self.clone().with_variables(draft.author).run_with_input(&arguments, &draft.message).await;
        }
        arguments.push("--gpg-sign");
        let git = self.unconfined().with_variables(draft.author);
        let result = tokio::time::timeout(SIGNING_TIMEOUT, git.run_with_input(&arguments, &draft.message)).await;
        let result = result.context("the signing program did not finish within 60 seconds").flatten();
        result.context("commit.gpgSign is set for the runner's user, but signing failed")
    }

    /// A commit whose only purpose is to carry `tree` through a command that takes commits.
    pub async fn create_temporary_commit(&self, tree: &str, parent: Option<&str>) -> Result<String> {
        let parents = Vec::from_iter(parent.map(str::to_owned));
        let message = b"Temporary commit\n".to_vec();
        self.create_commit(CommitDraft { tree: tree.to_owned(), parents, message, ..CommitDraft::default() }).await
    }
}
