//! The file locks with which the jobs on one machine share repositories and worktrees.

use std::fs::File;
use std::path::Path;

use anyhow::Result;

use crate::execution::JobExecution;
use crate::git::Git;
use crate::util::hash_to_file_name;

/// Opens `path` with the extension `.lock`.
fn open_lock_file(path: &Path) -> Result<File> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(File::create(path.with_extension("lock"))?)
}

/// Returns `None` if another job has locked the worktree at `path`.
pub fn try_lock_worktree(path: &Path) -> Result<Option<File>> {
    Ok(Some(open_lock_file(path)?).filter(|file| file.try_lock().is_ok()))
}

/// Waits for exclusive access to the shared refs of `repository`.
pub async fn lock_repository(execution: &JobExecution<'_>, repository: &Git) -> Result<File> {
    let name = hash_to_file_name(&repository.directory.to_string_lossy());
    let file = open_lock_file(&execution.host.runner.data_directory.join("locks").join(name))?;
    Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
}
