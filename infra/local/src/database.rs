//! An SQLite database with one writer thread that uses group commit, and a pool of readers.
//!
//! Writes that arrive while a commit is syncing share the next commit. Each caller returns only after its group is on
//! disk, so durability costs one sync per group instead of one per event.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow, ensure};
use beckon_engine::lock;
use rusqlite::types::Type;
use rusqlite::{Connection, OpenFlags, Row};
use tokio::sync::{Semaphore, oneshot};

const SCHEMA_VERSION: u32 = 1;
const MAX_GROUP_SIZE: usize = 512;
const MAX_READERS: usize = 4;

/// Runs inside the group's transaction, and returns a callback that notifies its caller after the commit.
type WriteOperation = Box<dyn FnOnce(&Connection) -> rusqlite::Result<Box<dyn FnOnce()>> + Send>;

pub struct Database {
    path: PathBuf,
    writer: Option<(mpsc::Sender<WriteOperation>, JoinHandle<()>)>,
    idle_readers: Arc<Mutex<Vec<Connection>>>,
    read_permits: Arc<Semaphore>,
}

impl Database {
    /// Opens or creates the database at `path`. `schema` is executed if the file is new.
    pub fn open(path: &Path, schema: &str) -> Result<Self> {
        // SQLite gives its journal files the mode of this one.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let connection = Connection::open(path)?;
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(version <= SCHEMA_VERSION, "its data has format {version}, from a newer Beckon; upgrade");
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -4000;
             PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY;",
        )?;
        if version == 0 {
            connection.execute_batch(&format!("BEGIN; {schema} COMMIT;"))?;
        }
        connection.set_prepared_statement_cache_capacity(32);
        let (sender, operations) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name("sqlite".to_owned()).spawn(move || run_writer(connection, &operations))?;
        let reading = Arc::new(Semaphore::new(MAX_READERS));
        Ok(Self {
            path: path.to_owned(),
            writer: Some((sender, thread)),
            idle_readers: Arc::default(),
            read_permits: reading,
        })
    }

    /// Returns once the writes of `operation` are on disk. An error from `operation` rolls back its entire group, so it
    /// must check its conditions before it writes.
    pub async fn write<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_with_callback(operation, || ()).await
    }

    /// `on_commit` runs after the commit even if the returned future has been dropped.
    pub async fn write_with_callback<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
        on_commit: impl FnOnce() + Send + 'static,
    ) -> Result<T> {
        let (result_sender, result_receiver) = oneshot::channel();
        let write: WriteOperation = Box::new(move |connection| {
            let value = operation(connection)?;
            Ok(Box::new(move || {
                on_commit();
                drop(result_sender.send(value))
            }))
        });
        // If the writer thread has exited, the operation is dropped, which ends the wait below.
        let _ = self.writer.as_ref().map(|(sender, _)| sender.send(write));
        result_receiver.await.map_err(|_| anyhow!("the write to the data file failed"))
    }

    /// Commits a row about as large as a queue message, so that it fails whenever writing a message would.
    pub async fn probe_write(&self) -> Result<()> {
        const PROBE: &str =
            "CREATE TABLE IF NOT EXISTS write_probe (id INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;
                             INSERT OR REPLACE INTO write_probe VALUES (1, randomblob(65536));";
        self.write(|connection| connection.execute_batch(PROBE)).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.read_permits.clone().acquire_owned().await?;
        let readers = self.idle_readers.clone();
        let path = self.path.clone();
        let read = move || {
            let _permit = permit;
            let idle = lock(&readers).pop();
            let mut connection = idle.map_or_else(|| open_reader(&path), Ok)?;
            let value = connection.transaction().and_then(|snapshot| operation(&snapshot));
            lock(&readers).push(connection);
            value
        };
        Ok(tokio::task::spawn_blocking(read).await??)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // The writer closes last, so that it checkpoints the WAL into the database file.
        lock(&self.idle_readers).clear();
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

pub fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.pragma_update(None, "cache_size", -1000)?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

/// Bodies are stored as LZ4 blocks, since commit throughput is limited by the bytes written to the WAL.
pub fn compress_body(body: &str) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size(body.as_bytes())
}

pub fn decompress_body(row: &Row<'_>, column: usize) -> rusqlite::Result<String> {
    let to_conversion_error = |error| rusqlite::Error::FromSqlConversionFailure(column, Type::Blob, error);
    let bytes = lz4_flex::block::decompress_size_prepended(row.get_ref(column)?.as_blob()?);
    String::from_utf8(bytes.map_err(|error| to_conversion_error(error.into()))?)
        .map_err(|error| to_conversion_error(error.into()))
}

fn run_writer(mut connection: Connection, operations: &mpsc::Receiver<WriteOperation>) {
    while let Ok(first) = operations.recv() {
        let group = std::iter::once(first).chain(operations.try_iter()).take(MAX_GROUP_SIZE);
        // A reader can briefly hold the write lock. SQLite waits for it only if the transaction has not read yet.
        let committed =
            connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate).and_then(|transaction| {
                let callbacks = group.map(|operation| operation(&transaction)).collect::<rusqlite::Result<Vec<_>>>()?;
                transaction.commit().map(|()| callbacks)
            });
        match committed {
            Ok(callbacks) => callbacks.into_iter().for_each(|callback| callback()),
            Err(error) => tracing::error!(%error, "could not write to the data file"),
        }
    }
}
