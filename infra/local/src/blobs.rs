//! The blob port on SQLite.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use beckon_engine::ports::{BLOB_TTL, Blobs, Clock};
use rusqlite::OptionalExtension;

use crate::database::Database;

pub struct SqliteBlobs {
    pub database: Arc<Database>,
    pub clock: Arc<dyn Clock>,
}

#[async_trait]
impl Blobs for SqliteBlobs {
    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let row = (name.to_owned(), (self.clock.now() + BLOB_TTL).millis(), bytes);
        self.database.write(move |db| db.execute("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?)", row).map(drop)).await
    }

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let select = "SELECT bytes FROM blobs WHERE name = ?";
        let name = name.to_owned();
        self.database.read(move |db| db.query_row(select, [name], |row| row.get(0)).optional()).await
    }

    async fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let names = (prefix.to_owned(), format!("{prefix}{}", char::MAX));
        self.database.write(move |db| db.execute("DELETE FROM blobs WHERE name BETWEEN ? AND ?", names).map(drop)).await
    }
}
