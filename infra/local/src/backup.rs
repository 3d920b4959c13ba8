//! Online backup of a data directory.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use crate::data_directory::{
    ADMIN_TOKEN_FILE, KEY_FILE, QUEUES_FILE, STORE_FILE, UNFINISHED_MARKER_FILE, check_backup_finished,
    check_data_directory, create_private_directory,
};
use crate::database::open_reader;

/// Writes a consistent snapshot of `data_directory` to `backup_directory`, which is then a data directory itself.
pub fn create_backup(data_directory: &Path, backup_directory: &Path) -> Result<()> {
    check_data_directory(data_directory)?;
    check_backup_finished(backup_directory)?;
    let is_empty = fs::read_dir(backup_directory).map_or(true, |mut entries| entries.next().is_none());
    ensure!(is_empty, "{} is not empty; name a new directory", backup_directory.display());
    // While the queues are write-locked, no event can move to the store between the two snapshots.
    let queue_lock = lock_queues(data_directory)?;
    let snapshots = [QUEUES_FILE, STORE_FILE].map(|name| {
        let snapshot = open_reader(&data_directory.join(name))?;
        snapshot.execute_batch("BEGIN; SELECT count(*) FROM sqlite_schema")?;
        anyhow::Ok((name, snapshot))
    });
    queue_lock.execute_batch("ROLLBACK")?;
    create_private_directory(backup_directory)?;
    fs::File::create(backup_directory.join(UNFINISHED_MARKER_FILE))
        .with_context(|| format!("cannot write to {}", backup_directory.display()))?;
    for snapshot in snapshots {
        let (name, snapshot) = snapshot?;
        copy_database(&snapshot, &backup_directory.join(name)).with_context(|| format!("cannot copy {name}"))?;
    }
    for name in [ADMIN_TOKEN_FILE, KEY_FILE].into_iter().filter(|name| data_directory.join(name).exists()) {
        fs::copy(data_directory.join(name), backup_directory.join(name))?;
        fs::File::open(backup_directory.join(name))?.sync_all()?;
    }
    fs::remove_file(backup_directory.join(UNFINISHED_MARKER_FILE))?;
    Ok(fs::File::open(backup_directory)?.sync_all()?)
}

/// Returns a connection with an open write transaction on the queues. Waits up to 20 seconds for the lock.
fn lock_queues(data_directory: &Path) -> Result<Connection> {
    let mut connection =
        Connection::open_with_flags(data_directory.join(QUEUES_FILE), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_handler(Some(|attempt_count| {
        std::thread::sleep(std::time::Duration::from_micros(200));
        attempt_count < 100_000
    }))?;
    connection.execute_batch("BEGIN IMMEDIATE").with_context(|| {
        format!("cannot lock {}, which must be writable; if its server is busy, try again", data_directory.display())
    })?;
    Ok(connection)
}

fn copy_database(snapshot: &Connection, destination_path: &Path) -> Result<()> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(destination_path)?;
    let mut destination = Connection::open(destination_path)?;
    let result = Backup::new(snapshot, &mut destination)?.step(-1)?;
    ensure!(result == StepResult::Done, "the database is locked");
    Ok(())
}
