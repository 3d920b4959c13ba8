//! Opens a data directory and provides the engine's ports on it.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use beckon_domain::Time;
use beckon_engine::ports::{Clock, Ports};
use rusqlite::Connection;

use crate::data_directory::{
    KEY_FILE, LOCK_FILE, QUEUES_FILE, STORE_FILE, check_backup_finished, create_private_directory,
};
use crate::database::Database;
use crate::queues::SqliteQueues;
use crate::{blobs, keys, store};

/// An open data directory. A file lock limits it to one process at a time.
pub struct LocalBackend {
    pub(crate) database: Arc<Database>,
    pub(crate) queues: Arc<SqliteQueues>,
    pub(crate) ports: Ports,
    _lock: File,
}

fn lock_directory(directory: &Path) -> Result<File> {
    let display_path = directory.display();
    let lock = File::create(directory.join(LOCK_FILE)).with_context(|| format!("cannot write to {display_path}"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another Beckon is using {display_path}; stop it first, or name another directory")
        }
        other => other.with_context(|| format!("cannot lock {display_path}"))?,
    }
    Ok(lock)
}

impl LocalBackend {
    pub fn open(directory: &Path, clock: Arc<dyn Clock>) -> Result<Self> {
        let display_path = directory.display();
        check_backup_finished(directory)?;
        create_private_directory(directory)?;
        let lock = lock_directory(directory)?;
        let key_path = directory.join(KEY_FILE);
        ensure!(
            key_path.exists() || !directory.join(STORE_FILE).exists(),
            "{0} is missing. Restore it, or run `openssl rand -hex 24 > {0}` and enter each connection's secrets again",
            key_path.display()
        );
        let keys = Arc::new(keys::KeyFile::open(&key_path)?);
        let database = Database::open(&directory.join(STORE_FILE), include_str!("store.sql"));
        let database = Arc::new(database.with_context(|| format!("cannot open {display_path}"))?);
        let queues = SqliteQueues::open(&directory.join(QUEUES_FILE), clock.clone());
        let queues = Arc::new(queues.with_context(|| format!("cannot open {display_path}"))?);
        let ports = Ports {
            store: Arc::new(store::SqliteStore(database.clone())),
            queues: queues.clone(),
            blobs: Arc::new(blobs::SqliteBlobs { database: database.clone(), clock: clock.clone() }),
            keys,
            clock,
            mailer: None,
            bus: None,
            signer: None,
        };
        Ok(Self { database, queues, ports, _lock: lock })
    }

    pub fn get_ports(&self) -> Ports {
        self.ports.clone()
    }

    /// Deletes expired rows in small batches, so that other writes are not blocked for long.
    pub async fn delete_expired(&self) -> Result<()> {
        self.delete_expired_until(self.ports.clock.now()).await
    }

    pub(crate) async fn delete_expired_until(&self, cutoff: Time) -> Result<()> {
        let cutoff_millis = cutoff.millis();
        for (table, batch_size) in [("items", 500usize), ("counters", 500), ("blobs", 8)] {
            let sql =
                format!("DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE expires <= ? LIMIT ?)");
            loop {
                let sql = sql.clone();
                let delete =
                    move |db: &Connection| db.prepare_cached(&sql)?.execute((cutoff_millis, batch_size as i64));
                let deleted_count = self.database.write(delete).await?;
                if deleted_count < batch_size {
                    break;
                }
            }
        }
        Ok(())
    }
}
