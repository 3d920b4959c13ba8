//! Computing the commit to push, when other people may have pushed to, rewritten or deleted the branch.

use anyhow::{Result, ensure};
use beckon_api_types::runner::Remote;
use beckon_domain::job::Commits;
use beckon_domain::util::text;

use crate::checkout::remote::FETCH_OPTIONS;
use crate::git::{CommitDraft, Git};

const BRANCH_COPY_REF: &str = "refs/beckon/branch";

/// Approved commits, in a shallow repository, and the branch that they go to.
pub struct PendingPush<'a> {
    pub git: &'a Git,
    pub remote: &'a Remote,
    pub branch: &'a str,
    pub commits: &'a Commits,
    /// The branch existed before the job, with `commits.base` on it.
    pub is_existing_branch: bool,
    pub merges_base_branch: bool,
    pub signs_commits: bool,
}

impl PendingPush<'_> {
    /// A descendant of `remote_head` that has the job's change, or `None` if `remote_head` already has it.
    pub async fn compute_head(&self, remote_head: Option<&str>) -> Result<Option<String>> {
        let Self { git, branch, commits: Commits { base, head, .. }, .. } = self;
        match remote_head {
            None => {
                ensure!(!self.is_existing_branch, "branch {branch} has been deleted, and Beckon does not recreate it");
                return Ok(Some(head.clone()));
            }
            Some(remote_head) if remote_head == head => return Ok(None),
            Some(remote_head) if remote_head == base => return Ok(Some(head.clone())),
            Some(_) => {}
        }
        let remote_head = self.fetch_branch_history().await?;
        if git.is_ancestor(head, &remote_head).await? {
            Ok(None)
        } else if self.is_existing_branch && !git.is_ancestor(base, &remote_head).await? {
            self.replay_change(remote_head).await
        } else if git.is_ancestor(&remote_head, head).await? {
            Ok(Some(head.clone()))
        } else {
            let tree = self.merge_without_conflict(&remote_head).await?;
            let message = format!("Merge concurrent changes to {branch}\n").into_bytes();
            self.create_commit(tree, vec![remote_head, head.clone()], message).await.map(Some)
        }
    }

    async fn fetch_branch_history(&self) -> Result<String> {
        let refspec = format!("+refs/heads/{}:{BRANCH_COPY_REF}", self.branch);
        let depth = self.git.has_state_file("shallow").then_some("--unshallow");
        let arguments =
            Vec::from_iter(FETCH_OPTIONS.into_iter().chain(depth).chain(["--", &self.remote.url, &refspec]));
        self.git.with_credentials(self.remote).run(&arguments).await?;
        self.git.resolve_commit(BRANCH_COPY_REF).await
    }

    /// After a force-push, a merge would bring back the commits that it removed. This applies only the job's change.
    async fn replay_change(&self, remote_head: String) -> Result<Option<String>> {
        let Self { git, branch, commits: Commits { base, head, .. }, .. } = self;
        ensure!(
            !self.merges_base_branch,
            "branch {branch} was force-pushed while the job worked, so its merge of the base branch no longer applies"
        );
        let remote_tree = git.resolve_tree(&remote_head).await?;
        // With this parent, the merge base is `base`.
        let tree = self.merge_without_conflict(&git.create_temporary_commit(&remote_tree, Some(base)).await?).await?;
        if tree == remote_tree {
            return Ok(None);
        }
        let messages = git.run(&["log", "--reverse", "--format=%B", head, "--not", base, "--"]).await?;
        self.create_commit(tree, vec![remote_head], format!("{messages}\n").into_bytes()).await.map(Some)
    }

    /// Returns the tree.
    async fn merge_without_conflict(&self, commit: &str) -> Result<String> {
        let merged = self.git.merge_commits(commit, &self.commits.head).await?;
        ensure!(
            merged.conflicted_paths.is_empty(),
            "someone pushed to branch {} while the job worked, and the changes conflict in {}",
            self.branch,
            text::format_list(&merged.conflicted_paths)
        );
        Ok(merged.tree)
    }

    async fn create_commit(&self, tree: String, parents: Vec<String>, message: Vec<u8>) -> Result<String> {
        let draft = CommitDraft { tree, parents, message, is_signed: self.signs_commits, ..CommitDraft::default() };
        self.git.create_commit(draft).await
    }
}
