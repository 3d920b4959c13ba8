//! Temporary data directories for in-process servers.

use tempfile::TempDir;

const TMPFS_PATH: &str = "/dev/shm";
/// Excludes a container's default tmpfs of 64 MiB, which concurrent tests could fill.
const MIN_AVAILABLE_BYTES: u64 = 1 << 30;

/// Creates a directory on tmpfs if the host has one. On a disk, `fsync` takes most of a test's time.
pub fn create_data_directory() -> TempDir {
    let has_space = rustix::fs::statvfs(TMPFS_PATH)
        .is_ok_and(|statistics| statistics.f_bavail * statistics.f_frsize >= MIN_AVAILABLE_BYTES);
    if has_space && let Ok(directory) = tempfile::tempdir_in(TMPFS_PATH) {
        return directory;
    }
    tempfile::tempdir().unwrap()
}
