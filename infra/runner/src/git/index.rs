//! Staging a working tree, and building trees in a temporary index.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Git, split_at_nul};
use crate::util::remove_path;

/// The mode of a submodule's or nested repository's entry.
const GITLINK_MODE: &str = "160000";

pub struct Gitlink {
    pub path: PathBuf,
    /// The mode and the commit, as in a [`super::TreeChange`].
    pub entry: String,
}

impl Git {
    /// Uses a new index at `index_file`, which contains `tree`.
    pub async fn with_temporary_index(&self, index_file: &Path, tree: &str) -> Result<Self> {
        remove_path(index_file)?;
        let git = self.clone().with_variables([("GIT_INDEX_FILE".into(), index_file.into())]);
        git.run(&["read-tree", tree]).await?;
        Ok(git)
    }

    pub async fn list_gitlinks(&self) -> Result<Vec<Gitlink>> {
        let index = self.run_for_bytes(&["ls-files", "-z", "--stage"]).await?;
        let parse_line = |line: &[u8]| {
            let (header, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            let (entry, _stage) = str::from_utf8(header).ok()?.rsplit_once(' ')?;
            Some(Gitlink { path: OsStr::from_bytes(&path[1..]).into(), entry: entry.to_owned() })
        };
        Ok(split_at_nul(&index)
            .filter(|line| line.starts_with(GITLINK_MODE.as_bytes()))
            .filter_map(parse_line)
            .collect())
    }

    /// Replaces `git add --all`, which would run `git status` in each nested repository with that one's configuration.
    pub async fn stage_all(&self) -> Result<()> {
        let gitlinks = self.list_gitlinks().await?;
        let nested = gitlinks.iter().filter(|gitlink| self.directory.join(&gitlink.path).join(".git").exists());
        let nested_paths = nested.map(|gitlink| gitlink.path.to_str()).collect::<Option<Vec<_>>>();
        let nested_paths = nested_paths.context("the path of a nested repository is not UTF-8")?;
        let exclusions = Vec::from_iter(nested_paths.iter().map(|path| format!(":(exclude,literal){path}")));
        let arguments = ["add", "--all", "--", "."].into_iter().chain(exclusions.iter().map(String::as_str));
        self.run(&Vec::from_iter(arguments)).await?;
        if !nested_paths.is_empty() {
            self.run(&[&["update-index", "--"], &nested_paths[..]].concat()).await?;
        }
        Ok(())
    }

    /// The tree that committing everything would create. Each file is read, whatever its modification time.
    pub async fn snapshot_working_tree(&self, index_file: &Path) -> Result<String> {
        let git = self.with_temporary_index(index_file, "HEAD").await?;
        git.stage_all().await?;
        git.run(&["write-tree"]).await
    }
}
