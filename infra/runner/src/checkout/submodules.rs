//! Checking out the submodules of a new worktree, without writing to the configuration that it shares with its parent.

use std::path::Path;

use anyhow::Result;
use beckon_api_types::runner::Remote;

use crate::git::{Git, GitConfig, Setting};

pub struct Submodule {
    name: String,
    pub path: String,
    url: String,
}

impl Submodule {
    /// The settings with which `git submodule init` has nothing left to write.
    pub fn list_settings(&self) -> [Setting; 2] {
        let name = &self.name;
        [
            Setting::new(format!("submodule.{name}.url"), &self.url),
            Setting::new(format!("submodule.{name}.active"), "true"),
        ]
    }
}

/// The submodules of the commit that is checked out.
pub async fn list_submodules(git: &Git) -> Vec<Submodule> {
    if git.directory.join(".gitmodules").exists() { read_submodules(git, "HEAD").await } else { Vec::new() }
}

/// The submodules that the `.gitmodules` of `revision` declares.
async fn read_submodules(git: &Git, revision: &str) -> Vec<Submodule> {
    let arguments = ["config", "--no-includes", "--blob", &format!("{revision}:.gitmodules"), "--list", "-z"];
    let config = GitConfig::parse(&git.run(&arguments).await.unwrap_or_default());
    let parse_submodule = |Setting { key, value }: &Setting| {
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        let url = config.get_value(&format!("submodule.{name}.url"))?;
        Some(Submodule { name: name.to_owned(), path: value.clone(), url: url.to_owned() })
    };
    config.settings.iter().filter_map(parse_submodule).collect()
}

/// Returns a message for each submodule that was not checked out.
///
/// The user's credentials apply, so an agent or a fork must not choose what is cloned. A submodule needs the same URL
/// as in `trusted_commit`, and its own submodules are checked out only if it also has the same commit.
pub async fn check_out_submodules(
    git: &Git,
    remote: Option<&Remote>,
    submodules: &[Submodule],
    trusted_commit: &str,
) -> Result<Vec<String>> {
    let trusted_submodules = read_submodules(git, trusted_commit).await;
    let changes = git.diff_trees(trusted_commit, "HEAD").await?;
    let gitlinks = git.list_gitlinks().await?;
    let settings = [Setting::new("submodule.active", ".")];
    let git = remote.map_or_else(|| git.clone(), |remote| git.with_credentials(remote)).with_settings(settings);
    let mut messages = Vec::new();
    for Submodule { name, path, url } in submodules {
        if !gitlinks.iter().any(|gitlink| gitlink.path == Path::new(path)) {
            continue;
        }
        let is_trusted = trusted_submodules.iter().any(|trusted| trusted.name == *name && trusted.url == *url);
        if !is_trusted || submodules.iter().any(|other| other.path == *path && other.name != *name) {
            messages.push(format!("Submodule {path} is not checked out, because its URL is not the base branch's."));
            continue;
        }
        let is_unchanged = changes.iter().all(|change| change.path != path.as_bytes());
        let pathspec = format!(":(literal){path}");
        let options = ["submodule", "--quiet", "update"].into_iter().chain(is_unchanged.then_some("--recursive"));
        if let Err(error) = git.run(&Vec::from_iter(options.chain(["--", &pathspec]))).await {
            messages.push(format!("Submodule {path} is not checked out: {error:#}"));
        }
    }
    Ok(messages)
}
