//! File system and text helpers.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

pub fn hash_to_file_name(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// The longest suffix of `text` that has at most `max_bytes`.
pub fn get_tail(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// Removes `path`, if it exists, without following a symlink.
pub fn remove_path(path: &Path) -> Result<()> {
    let result = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(_) => Ok(()),
    };
    result.with_context(|| format!("cannot remove {}", path.display()))
}

/// Removes each directory in `parent` that no runner has locked and that has not changed for `min_age`.
pub fn remove_abandoned_directories(parent: &Path, min_age: Duration) {
    for directory in list_entries(parent) {
        let modified_at = directory.metadata().and_then(|metadata| metadata.modified()).ok();
        let age = modified_at.and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > min_age) && try_lock_directory(&directory).is_some() {
            let _ = std::fs::remove_dir_all(directory);
        }
    }
}

/// Copies the regular files below `source`. Symlinks are skipped, since a job can point one at a hidden file.
pub fn copy_directory(source: &Path, destination: &Path) -> Result<()> {
    std::fs::create_dir(destination)?;
    for entry in std::fs::read_dir(source)? {
        let entry = entry?;
        let (file_type, target) = (entry.file_type()?, destination.join(entry.file_name()));
        if file_type.is_dir() {
            copy_directory(&entry.path(), &target)?;
        } else if file_type.is_file() {
            std::fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

pub fn try_lock_directory(directory: &Path) -> Option<File> {
    File::open(directory).ok().filter(|file| file.try_lock().is_ok())
}

/// The paths of the entries in `directory`, or none if it cannot be read.
pub fn list_entries(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
