//! The files of a data directory, and the checks that it is complete.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub const ADMIN_TOKEN_FILE: &str = "admin-token";
pub const KEY_FILE: &str = "secret.key";
pub const LOCK_FILE: &str = "lock";
pub const QUEUES_FILE: &str = "queues.db";
pub const STORE_FILE: &str = "beckon.db";
/// Exists in a backup directory until the backup is complete.
pub const UNFINISHED_MARKER_FILE: &str = "unfinished";

pub fn create_private_directory(directory: &Path) -> Result<()> {
    let result = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    result.with_context(|| format!("cannot create {}", directory.display()))
}

pub fn check_backup_finished(data_directory: &Path) -> Result<()> {
    ensure!(
        !data_directory.join(UNFINISHED_MARKER_FILE).exists(),
        "{} is an incomplete backup; delete it",
        data_directory.display()
    );
    Ok(())
}

/// Returns an error that names the first required file missing from `data_directory`.
pub fn check_data_directory(data_directory: &Path) -> Result<()> {
    check_backup_finished(data_directory)?;
    for name in [STORE_FILE, QUEUES_FILE, KEY_FILE] {
        ensure!(
            data_directory.join(name).is_file(),
            "{} is not a data directory: it has no {name}",
            data_directory.display()
        );
    }
    Ok(())
}
