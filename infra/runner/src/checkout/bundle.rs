//! Importing the git bundle of a job's commits, which the server stores in parts.

use anyhow::{Context, Result};
use beckon_api_types::runner::Remote;
use beckon_domain::job::Commits;

use super::remote::FETCH_OPTIONS;
use crate::execution::JobExecution;
use crate::git::{Git, lfs};

/// A bundle's ref with this prefix holds the Git LFS objects of its commits.
pub const LFS_REF_PREFIX: &str = "refs/beckon/lfs/";

#[derive(Debug, Default, PartialEq)]
struct BundleHeader {
    /// The commits that the bundled ones have as parents.
    prerequisites: Vec<String>,
    lfs_commit: Option<String>,
}

impl BundleHeader {
    fn parse(bundle: &[u8]) -> Self {
        let is_object_id = |text: &&str| text.len() >= 40 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        let mut header = Self::default();
        for line in bundle.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty()) {
            let line = String::from_utf8_lossy(line);
            let (first_word, rest) = line.split_once(' ').unwrap_or((&line, ""));
            header.prerequisites.extend(first_word.strip_prefix('-').filter(is_object_id).map(str::to_owned));
            if is_object_id(&first_word) && rest.starts_with(LFS_REF_PREFIX) {
                header.lfs_commit = Some(first_word.to_owned());
            }
        }
        header
    }
}

/// Downloads `commits` into `repository`, and returns the commits that they build on, starting with their base. Those
/// that are missing are fetched from `remote` with `fetch_options`.
pub async fn import_commits(
    execution: &JobExecution<'_>,
    repository: &Git,
    commits: &Commits,
    remote: Option<&Remote>,
    fetch_options: &[&str],
) -> Result<Vec<String>> {
    let mut bundle = Vec::new();
    for part_index in commits.first_part..commits.first_part + commits.parts {
        bundle.extend(execution.lease_client.download_commit_part(&part_index.to_string()).await?);
    }
    let BundleHeader { mut prerequisites, lfs_commit } = BundleHeader::parse(&bundle);
    prerequisites.retain(|commit| *commit != commits.base);
    prerequisites.insert(0, commits.base.clone());
    let mut missing_commits = Vec::new();
    for commit in &prerequisites {
        if repository.resolve_commit(commit).await.is_err() {
            missing_commits.push(commit.as_str());
        }
    }
    if let Some(remote) = remote.filter(|_| !missing_commits.is_empty()) {
        let arguments = [&FETCH_OPTIONS[..], fetch_options, &["--", &remote.url], &missing_commits].concat();
        let result = repository.with_credentials(remote).run(&arguments).await;
        result.with_context(|| format!("cannot fetch commit {}, which the work is based on", missing_commits[0]))?;
    }
    let path = execution.directory.path().join("earlier.bundle");
    std::fs::write(&path, bundle)?;
    repository.run(&["bundle", "unbundle", &path.to_string_lossy()]).await.with_context(|| {
        format!(
            "cannot import the commits of job {} (base {}) into this runner's repository",
            commits.job, commits.base
        )
    })?;
    if let Some(commit) = lfs_commit {
        lfs::import_objects(repository, &commit).await?;
    }
    Ok(prerequisites)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_has_only_object_ids_and_ends_at_the_first_empty_line() {
        let [base, head, objects] = ["a", "b", "c"].map(|digit| digit.repeat(40));
        let bundle = format!(
            "# v2 git bundle\n-{base} {LFS_REF_PREFIX}\n--upload-pack=x\n{head} refs/heads/a\n\
             {objects} {LFS_REF_PREFIX}1\n\nPACK\n-{head}\n"
        );
        let expected = BundleHeader { prerequisites: vec![base], lfs_commit: Some(objects) };
        assert_eq!(BundleHeader::parse(bundle.as_bytes()), expected);
    }
}
