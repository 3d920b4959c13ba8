//! Classifying a job's work in submodules and nested repositories, which Beckon cannot publish.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::checkout::list_submodules;
use crate::git::{Git, NestedChange, NestedSnapshot};

/// The paths are relative to the working copy.
#[derive(Default)]
pub struct NestedWork {
    /// Submodules with edits or commits. The job's change is incomplete without them.
    pub edited_submodules: Vec<PathBuf>,
    /// Repositories that the job created, and submodules with only untracked files.
    pub other_paths: Vec<PathBuf>,
    /// The paths whose gitlink would name a commit that nobody else can fetch.
    pub dangling_gitlinks: Vec<PathBuf>,
}

impl NestedWork {
    pub async fn detect(git: &Git, initial: &NestedSnapshot) -> Result<Self> {
        let changes = NestedSnapshot::capture(git).await?.list_changes_since(initial);
        let mut work = Self::default();
        if changes.is_empty() {
            return Ok(work);
        }
        let submodules = list_submodules(git).await;
        for (path, change) in changes {
            let is_submodule = submodules.iter().any(|submodule| Path::new(&submodule.path) == path);
            if change == NestedChange::Commit || !(is_submodule || initial.contains_path(&path)) {
                work.dangling_gitlinks.push(path.clone());
            }
            if is_submodule && change > NestedChange::UntrackedFile {
                work.edited_submodules.push(path);
            } else {
                work.other_paths.push(path);
            }
        }
        Ok(work)
    }
}
