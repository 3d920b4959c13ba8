//! Packing a job's commits for the server: a git bundle for each repository, one diff, and the changed files.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use beckon_domain::job::Commits;
use beckon_domain::util::text;

use super::range::{Baseline, CommitRange};
use crate::checkout::{LFS_REF_PREFIX, WorkingCopy};
use crate::execution::JobExecution;
use crate::git::{Git, lfs, split_at_nul};
use crate::outbox::CommitPart;

const MAX_BUNDLE_BYTES: u64 = Commits::MAX_PARTS as u64 * Commits::MAX_PART_BYTES as u64;
/// `git log` then shows what each commit did. For a merge, that is how it differs from an automatic one, or from its
/// first parent if it has more than two.
const LOG_OPTIONS: [[&str; 2]; 2] =
    [["--max-parents=2", "--diff-merges=remerge"], ["--min-parents=3", "--diff-merges=first-parent"]];

/// The publishable commits of one repository.
pub struct Change<'a> {
    pub working_copy: &'a WorkingCopy,
    pub range: CommitRange,
    pub baseline: Baseline,
}

#[derive(Default)]
pub struct CommitBundle {
    /// One for each changed repository.
    pub commits: Vec<Commits>,
    /// Empty if the server already has the commits.
    pub parts: Vec<CommitPart>,
}

/// The server stores all bundles under one lease, so each is uploaded again unless all are the ones it started from.
pub async fn create_bundle(execution: &JobExecution<'_>, changes: &[Change<'_>]) -> Result<CommitBundle> {
    let previous_commits = Vec::from_iter(execution.plan.list_commits().cloned());
    if changes.iter().map(|change| &change.range.head).eq(previous_commits.iter().map(|commits| &commits.head)) {
        return Ok(CommitBundle { commits: previous_commits, parts: Vec::new() });
    }
    let mut bundle = CommitBundle::default();
    let mut diff = Vec::new();
    for change in changes {
        let first_part = bundle.parts.len();
        for chunk in change.write_bundle(execution).await?.chunks(Commits::MAX_PART_BYTES) {
            bundle.parts.push(CommitPart { name: bundle.parts.len().to_string(), content: chunk.to_vec() });
        }
        ensure!(
            bundle.parts.len() <= Commits::MAX_PARTS as usize,
            "their bundles exceed 96 MiB, or {} parts of 3 MiB",
            Commits::MAX_PARTS
        );
        let planned = &change.working_copy.source.planned;
        let has_siblings = execution.plan.has_repository && execution.plan.repositories.len() > 1;
        diff.extend(change.format_diff(has_siblings.then_some(&planned.directory)).await?);
        let changed_files = change.list_changed_files().await?;
        let changed_count = changed_files.len();
        let listed_files = take_within_size_limit(changed_files, Commits::MAX_CHANGED_BYTES / changes.len());
        bundle.commits.push(Commits {
            repository: Some(planned.name.clone()).filter(|name| !name.is_empty()),
            base: change.range.base.clone(),
            head: change.range.head.clone(),
            job: execution.lease_client.job_id,
            epoch: execution.lease_client.epoch,
            parts: (bundle.parts.len() - first_part) as u32,
            first_part: first_part as u32,
            unlisted: changed_count - listed_files.len(),
            changed: listed_files,
        });
    }
    if !changes.is_empty() {
        diff.truncate(Commits::MAX_PART_BYTES);
        bundle.parts.push(CommitPart { name: "diff".to_owned(), content: diff });
    }
    Ok(bundle)
}

impl Change<'_> {
    fn get_git(&self) -> &Git {
        &self.working_copy.git
    }

    async fn write_bundle(&self, execution: &JobExecution<'_>) -> Result<Vec<u8>> {
        let git = self.get_git();
        let revisions = self.range.list_revisions();
        let pointers = lfs::list_pointers(git, &revisions).await?;
        let lfs_commit = lfs::export_objects(git, &pointers, MAX_BUNDLE_BYTES).await?;
        let patch_options = ["log", "--patch", "--no-color", "--no-ext-diff", "--no-textconv"];
        let patches = self.read_log(&Vec::from_iter(patch_options.into_iter().chain(lfs_commit.as_deref()))).await?;
        let adds_secret = |line: &str| !line.starts_with(['-', ' ']) && execution.transcript.contains_secret(line);
        ensure!(
            !String::from_utf8_lossy(&patches).lines().any(adds_secret),
            "they contain the value of one of the runner's secrets"
        );
        let branch_ref = format!("refs/heads/{}", execution.plan.branch);
        let arguments = ["bundle", "create", "--quiet", "-", &branch_ref];
        let Some(lfs_commit) = lfs_commit else { return self.range.run_git(git, &arguments).await };
        let lfs_ref = format!("{LFS_REF_PREFIX}{}", self.range.head);
        git.run(&["update-ref", &lfs_ref, &lfs_commit]).await?;
        let bundle = self.range.run_git(git, &[&arguments[..], &[&lfs_ref]].concat()).await;
        git.run(&["update-ref", "-d", &lfs_ref]).await?;
        bundle
    }

    async fn read_log(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        for options in LOG_OPTIONS {
            let arguments = [arguments, &options, &["--root", "--ignore-submodules=none"]].concat();
            output.extend(self.range.run_git(self.get_git(), &arguments).await?);
        }
        Ok(output)
    }

    /// With `directory`, the paths start with it.
    async fn format_diff(&self, directory: Option<&String>) -> Result<Vec<u8>> {
        let directory = directory.map(|directory| format!("{directory}/")).unwrap_or_default();
        let prefixes = [format!("--src-prefix=a/{directory}"), format!("--dst-prefix=b/{directory}")];
        let options =
            ["diff-tree", "--patch", "--find-renames", "--ignore-submodules=none", &prefixes[0], &prefixes[1]];
        self.get_git().run_for_bytes(&[&options[..], &[&self.baseline.tree, &self.range.head, "--"]].concat()).await
    }

    /// A file that one commit adds and the next removes would be pushed too.
    async fn list_changed_files(&self) -> Result<BTreeSet<String>> {
        let logged_paths = self.read_log(&["log", "-z", "--format=", "--name-only", "--no-renames"]).await?;
        let changes = self.get_git().diff_trees(&self.baseline.tree, &self.range.head).await?;
        let paths = split_at_nul(&logged_paths).chain(changes.iter().map(|change| &change.path[..]));
        let paths = paths.map(|path| String::from_utf8_lossy(path).into_owned());
        Ok(paths.chain(self.baseline.conflicted_paths.iter().cloned()).collect())
    }
}

fn take_within_size_limit(files: BTreeSet<String>, max_bytes: usize) -> Vec<String> {
    let mut total_bytes = 0;
    let fits = |file: &String| {
        total_bytes += text::stored_len(file) + 3;
        total_bytes <= max_bytes
    };
    files.into_iter().take_while(fits).collect()
}
