//! Detecting work inside submodules and nested repositories, which no commit of the outer repository contains.
//!
//! A job can write their configuration, so their files are read with the outer repository's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Git, IGNORE_NESTED_CHANGES, Repository, split_at_nul};
use crate::util::list_entries;

/// Ordered from the least to the most significant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NestedChange {
    UntrackedFile,
    Edit,
    /// A commit that the nested repository's remote does not have.
    Commit,
}

/// The local changes under each outermost nested path, as fingerprints.
#[derive(Default)]
pub struct NestedSnapshot(BTreeMap<PathBuf, BTreeSet<(NestedChange, String)>>);

impl NestedSnapshot {
    pub async fn capture(git: &Git) -> Result<Self> {
        let root = git.directory.canonicalize()?;
        let mut snapshot = Self::default();
        let mut outermost_paths = Vec::from_iter(git.list_gitlinks().await?.into_iter().map(|gitlink| gitlink.path));
        // Git lists an untracked repository as a directory.
        let untracked = git.run_for_bytes(&["ls-files", "-z", "--others", "--exclude-standard"]).await?;
        let repositories = split_at_nul(&untracked).filter_map(|path| path.strip_suffix(b"/"));
        outermost_paths.extend(repositories.map(|path| PathBuf::from(OsStr::from_bytes(path))));
        for path in outermost_paths {
            let mut pending = vec![root.join(&path)];
            let changes = snapshot.0.entry(path).or_default();
            while let Some(work_tree) = pending.pop() {
                // A path through a symlink would lead out of the working tree.
                if work_tree.canonicalize().is_ok_and(|canonical_path| canonical_path == work_tree) {
                    match read_changes(git, &work_tree, changes).await {
                        Ok(submodules) => pending.extend(submodules),
                        Err(_) => _ = changes.insert((NestedChange::Edit, "unreadable".to_owned())),
                    }
                }
            }
        }
        Ok(snapshot)
    }

    pub fn contains_path(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// The most significant change under each path that `earlier` does not have.
    pub fn list_changes_since(&self, earlier: &Self) -> BTreeMap<PathBuf, NestedChange> {
        let find_change = |(path, changes): (&PathBuf, &BTreeSet<(NestedChange, String)>)| {
            let is_new = |change: &&_| earlier.0.get(path).is_none_or(|known| !known.contains(*change));
            Some((path.clone(), changes.iter().rfind(is_new)?.0))
        };
        self.0.iter().filter_map(find_change).collect()
    }
}

/// Adds the changes in `work_tree` to `changes`, and returns the paths of its own submodules.
async fn read_changes(
    git: &Git,
    work_tree: &Path,
    changes: &mut BTreeSet<(NestedChange, String)>,
) -> Result<Vec<PathBuf>> {
    let fingerprint = |path: PathBuf| {
        let metadata = path.symlink_metadata().ok().filter(|metadata| !metadata.is_dir());
        format!("{path:?} {:?}", metadata.map(|metadata| (metadata.len(), metadata.modified().ok())))
    };
    let dot_git = work_tree.join(".git");
    if !dot_git.exists() {
        // Git ignores the files in the directory of a submodule that is not checked out.
        changes.extend(list_entries(work_tree).into_iter().map(|path| (NestedChange::Edit, fingerprint(path))));
        return Ok(Vec::new());
    }
    if dot_git.is_dir() {
        changes.insert((NestedChange::UntrackedFile, fingerprint(dot_git.clone())));
    }
    let git_directory = work_tree.join(git.run(&["rev-parse", "--resolve-git-dir", &dot_git.to_string_lossy()]).await?);
    let variables = [("GIT_INDEX_FILE", git_directory.join("index")), ("GIT_WORK_TREE", work_tree.to_owned())];
    let variables = variables.map(|(name, path)| (name.into(), path.into()));
    let files = git.clone().with_directory(work_tree).with_variables(variables);
    for (change, option) in [(NestedChange::Edit, "--modified"), (NestedChange::UntrackedFile, "--others")] {
        let paths = files.run_for_bytes(&["ls-files", "-z", option, "--exclude-standard"]).await?;
        changes.extend(split_at_nul(&paths).map(|path| (change, fingerprint(work_tree.join(OsStr::from_bytes(path))))));
    }

    // These commands read no file of the working tree, so they run no filter, and they may not fetch.
    let repository = Repository::new(git_directory, Some(work_tree.to_owned()));
    let objects = git.with_repository(&repository).with_variables([("GIT_ALLOW_PROTOCOL".into(), "none".into())]);
    let staged = objects.run(&["diff-index", "--cached", IGNORE_NESTED_CHANGES, "HEAD", "--"]).await?;
    changes.extend(staged.lines().map(|line| (NestedChange::Edit, line.to_owned())));
    let unpushed =
        ["rev-list", "-100", "HEAD", "--branches", "--glob=refs/stas[h]", "--not", "--remotes", "--tags", "--"];
    changes.extend(objects.run(&unpushed).await?.lines().map(|commit| (NestedChange::Commit, commit.to_owned())));
    Ok(files.list_gitlinks().await?.into_iter().map(|gitlink| work_tree.join(gitlink.path)).collect())
}
