//! The user's record of where servers and runners keep their data, from which every runner learns what to hide.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::util::hash_to_file_name;

/// What is hidden of a server's data directory that cannot be hidden as a whole.
const SERVER_FILES: [&str; 8] = [
    "admin-token",
    "secret.key",
    "beckon.db",
    "beckon.db-wal",
    "beckon.db-shm",
    "queues.db",
    "queues.db-wal",
    "queues.db-shm",
];
pub const RUNNER_DIRECTORIES: [&str; 7] =
    ["conversations", "jobs", "kept", "locks", "outbox", "repositories", "worktrees"];

#[derive(Serialize, Deserialize)]
pub enum DataDirectory {
    /// A server's data, or a backup of it.
    Server(PathBuf),
    Runner(PathBuf),
}

impl DataDirectory {
    /// Hides the directory from every later command of this user's runners. It creates the directory if it is missing,
    /// and logs a warning if it fails.
    pub fn register(self) {
        if let Err(error) = self.write_entries() {
            let (Self::Server(path) | Self::Runner(path)) = &self;
            tracing::warn!("{} is not hidden from the agents of this user's runners: {error:#}", path.display());
        }
    }

    fn write_entries(&self) -> Result<()> {
        let create_directory = |path: &PathBuf| {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.canonicalize())
        };
        let entry = match self {
            Self::Server(path) => Self::Server(create_directory(path)?),
            Self::Runner(path) => Self::Runner(create_directory(path)?),
        };
        let json = serde_json::to_string(&entry)?;
        let write_entry = |registry: &PathBuf| {
            for (file, _) in read_entries(registry).filter(|(_, entry)| entry.is_deleted()) {
                let _ = std::fs::remove_file(file);
            }
            let file = tempfile::NamedTempFile::new_in(registry)?;
            std::fs::write(&file, &json)?;
            file.persist(registry.join(hash_to_file_name(&json)))?;
            anyhow::Ok(())
        };
        let results = open_registries().iter().map(write_entry).reduce(Result::or);
        results.context("neither the state directory nor /tmp is writable")?
    }

    fn is_deleted(&self) -> bool {
        let (Self::Server(path) | Self::Runner(path)) = self;
        matches!(path.try_exists(), Ok(false))
    }

    /// A server's directory that contains one of `required_paths`, as with `--data .`, is hidden file by file.
    pub(super) fn list_private_paths(&self, required_paths: &[PathBuf]) -> Vec<PathBuf> {
        match self {
            Self::Runner(path) => RUNNER_DIRECTORIES.map(|name| path.join(name)).into(),
            Self::Server(path) if required_paths.iter().any(|required| required.starts_with(path)) => {
                SERVER_FILES.map(|name| path.join(name)).into()
            }
            Self::Server(path) if SERVER_FILES.iter().any(|name| path.join(name).exists()) => vec![path.clone()],
            Self::Server(_) => Vec::new(),
        }
    }
}

/// The state directory survives a reboot. The one in `/tmp` is shared by processes whose `HOME` differs.
pub fn open_registries() -> Vec<PathBuf> {
    let user_id = rustix::process::geteuid().as_raw();
    let persistent = dirs::state_dir().or_else(dirs::data_local_dir).map(|path| path.join("beckon-directories"));
    let is_usable = |path: &PathBuf| {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).is_ok()
            && path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user_id)
    };
    persistent.into_iter().chain([format!("/tmp/beckon-directories-{user_id}").into()]).filter(is_usable).collect()
}

pub fn read_entries(registry: &Path) -> impl Iterator<Item = (PathBuf, DataDirectory)> + use<> {
    let files = std::fs::read_dir(registry).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter_map(|file| Some((file.clone(), serde_json::from_slice(&std::fs::read(file).ok()?).ok()?)))
}
