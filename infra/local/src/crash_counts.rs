//! Counting how often the process has exited while it was handling a message.
//!
//! A message that kills the process is still queued at the next start, so only messages that were queued at start-up
//! are counted, and others cost no write. A count is raised before the message is handled, and removed once its
//! handler has returned or the process shuts down cleanly. What is found at a start was therefore in flight at a crash.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use crate::database::Database;

/// A message is quarantined at this count. The first crash can be that of any message in flight with it; from then on
/// it is handled alone.
pub const MAX_CRASH_COUNT: u32 = 3;

/// Returns the count of each message that has one. Creates the table in a file that lacks it.
pub fn load_crash_counts(path: &Path) -> Result<HashMap<i64, u32>> {
    let connection = Connection::open(path)?;
    let schema = "CREATE TABLE IF NOT EXISTS crash_counts (id INTEGER PRIMARY KEY, count INTEGER NOT NULL) STRICT";
    connection.execute_batch(schema)?;
    let mut select = connection.prepare("SELECT id, count FROM crash_counts")?;
    Ok(select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?)
}

/// A failed write, as on a full disk, must not stop messages from being handled, so it is only logged.
pub async fn increment_crash_counts(database: &Database, ids: Vec<i64>) {
    let sql = "INSERT INTO crash_counts VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1";
    execute_for_each(database, sql, ids).await;
}

pub async fn remove_crash_counts(database: &Database, ids: Vec<i64>) {
    execute_for_each(database, "DELETE FROM crash_counts WHERE id = ?", ids).await;
}

pub async fn remove_all_crash_counts(database: &Database) {
    if let Err(error) = database.write(|connection| connection.execute("DELETE FROM crash_counts", [])).await {
        tracing::warn!(error = format!("{error:#}"), "could not clear the crash counts of messages");
    }
}

async fn execute_for_each(database: &Database, sql: &'static str, ids: Vec<i64>) {
    if ids.is_empty() {
        return;
    }
    let write = move |connection: &Connection| {
        let mut statement = connection.prepare_cached(sql)?;
        ids.iter().try_for_each(|id| statement.execute([id]).map(drop))
    };
    if let Err(error) = database.write(write).await {
        tracing::warn!(error = format!("{error:#}"), "could not update the crash counts of messages");
    }
}
