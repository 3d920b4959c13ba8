//! Resolving the remote of a job's repository, and fetching from it.

use std::path::Path;

use anyhow::{Context, Result};
use beckon_api_types::runner::Remote;

use crate::execution::JobExecution;
use crate::git::{self, Git};

pub const FETCH_OPTIONS: [&str; 4] = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"];
const FETCHED_REF: &str = "refs/beckon/fetched";

pub struct ResolvedRemote {
    pub remote: Remote,
    /// The runner's own repository, if one of its remotes is this repository.
    pub local_clone: Option<Git>,
    /// Whether that remote is `origin`.
    pub is_origin: bool,
}

/// A branch as it was when the runner fetched it. Unlike the remote-tracking ref, a job cannot change it.
#[derive(Clone)]
pub struct BaseBranch {
    pub name: String,
    pub head: String,
}

/// The remote of the job's repository `name`, or of its first. If the server supplies no token, the URL is that of the
/// local clone's remote, so the user's credentials apply.
pub async fn resolve_remote(execution: &JobExecution<'_>, name: Option<&str>) -> Result<ResolvedRemote> {
    let mut remote = execution.lease_client.get_remote(name).await?;
    if let Some(token) = &remote.token {
        execution.transcript.add_secret(token);
        execution.transcript.add_secret(&git::encode_basic_credentials(token));
    }
    if let Some(local_clone) = execution.host.repository.as_ref().map(Git::open) {
        for remote_name in ["origin"].into_iter().chain(local_clone.run(&["remote"]).await?.lines()) {
            let url = find_remote_url(&local_clone, &[remote_name]).await;
            if let Some(url) = url.filter(|url| git::is_url_of_repository(url, &remote.name)) {
                if remote.token.is_none() {
                    remote.url = url;
                }
                return Ok(ResolvedRemote {
                    remote,
                    local_clone: Some(local_clone),
                    is_origin: remote_name == "origin",
                });
            }
        }
    }
    Ok(ResolvedRemote { remote, local_clone: None, is_origin: false })
}

/// The `origin` of the runner's own repository, for a job with no code host connection.
pub async fn find_origin(local_clone: &Git) -> Option<Remote> {
    find_remote_url(local_clone, &["origin"]).await.map(to_origin)
}

/// Like [`find_origin`], with the URL that the user pushes to.
pub async fn find_push_origin(local_clone: &Git) -> Option<Remote> {
    find_remote_url(local_clone, &["--push", "origin"]).await.map(to_origin)
}

fn to_origin(url: String) -> Remote {
    Remote { name: "origin".to_owned(), url, token: None }
}

/// A relative path is made absolute, so that it is valid in any directory.
async fn find_remote_url(git: &Git, arguments: &[&str]) -> Option<String> {
    let url = git.run(&[&["remote", "get-url"], arguments].concat()).await.ok()?;
    let is_relative_path = !url.contains(':') && !url.starts_with('~') && Path::new(&url).is_relative();
    Some(if is_relative_path { git.directory.join(url).to_string_lossy().into_owned() } else { url })
}

/// The commit of `ref_name` at `remote`, or in the local repository if there is no `remote`.
pub async fn fetch_ref(git: &Git, remote: Option<&Remote>, ref_name: &str) -> Result<String> {
    match remote {
        Some(remote) => fetch_into(git, remote, ref_name, FETCHED_REF).await,
        None => {
            git.resolve_commit(ref_name).await.with_context(|| format!("the runner's repository has no {ref_name}"))
        }
    }
}

async fn fetch_into(git: &Git, remote: &Remote, source: &str, destination: &str) -> Result<String> {
    let refspec = format!("+{source}:{destination}");
    git.with_credentials(remote).run(&[&FETCH_OPTIONS[..], &["--", &remote.url, &refspec]].concat()).await?;
    git.resolve_commit(destination).await
}

/// Updates `origin/NAME`.
pub async fn fetch_branch(git: &Git, remote: &Remote, name: &str) -> Result<BaseBranch> {
    let head = fetch_into(git, remote, &format!("refs/heads/{name}"), &format_tracking_ref(name)).await?;
    Ok(BaseBranch { name: name.to_owned(), head })
}

pub fn format_tracking_ref(branch: &str) -> String {
    format!("refs/remotes/origin/{branch}")
}

/// Updates the remote-tracking ref of the default branch, and `origin/HEAD`. `None` if `remote` has no commits.
pub async fn fetch_default_branch(git: &Git, remote: &Remote) -> Result<Option<BaseBranch>> {
    let listing = git.with_credentials(remote).run(&["ls-remote", "--symref", "--", &remote.url, "HEAD"]).await?;
    let name = listing.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
    let Some(name) = name else { return Ok(None) };
    let branch = fetch_branch(git, remote, name).await?;
    git.run(&["symbolic-ref", &format_tracking_ref("HEAD"), &format_tracking_ref(name)]).await?;
    Ok(Some(branch))
}

/// The commit of `branch` at `remote`, if it exists.
pub async fn find_remote_branch(git: &Git, remote: &Remote, branch: &str) -> Result<Option<String>> {
    let ref_name = format!("refs/heads/{branch}");
    let listing = git.with_credentials(remote).run(&["ls-remote", "--", &remote.url, &ref_name]).await?;
    let mut refs = listing.lines().filter_map(|line| line.split_once('\t'));
    Ok(refs.find(|(_, name)| *name == ref_name).map(|(commit, _)| commit.to_owned()))
}
