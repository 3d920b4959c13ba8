//! Reads the contents of a data directory as backup records, which `beckon restore` sends to another account.

use anyhow::Result;
use beckon_domain::Time;
use beckon_engine::BackupRecord;
use beckon_engine::ports::{Index, Item, Key};
use rusqlite::{Connection, Row};

use crate::backend::LocalBackend;
use crate::database::decompress_body;
use crate::store;

/// The position up to which [`LocalBackend::read_backup_records`] has read.
#[derive(Clone, Copy, Default)]
pub struct BackupCursor {
    table_index: usize,
    last_row_id: i64,
}

enum DatabaseFile {
    Store,
    Queues,
}

struct ExportedTable {
    file: DatabaseFile,
    /// Selects the rows after a row id. The last column is the row id.
    query: &'static str,
    decode_row: fn(&Row<'_>) -> rusqlite::Result<BackupRecord>,
}

static TABLES: [ExportedTable; 4] = [
    ExportedTable {
        file: DatabaseFile::Store,
        query: "SELECT part, sort, version, format, expires, body, wake_part, wake_sort, state_part, state_sort,
                rule_part, rule_sort, ticket_part, ticket_sort, rowid FROM items WHERE rowid > ? ORDER BY rowid",
        decode_row: decode_item_row,
    },
    ExportedTable {
        file: DatabaseFile::Store,
        query: "SELECT part, sort, total, expires, rowid FROM counters WHERE rowid > ? ORDER BY rowid",
        decode_row: |row| {
            let expires = row.get::<_, Option<_>>(3)?.map(Time::from_millis);
            Ok(BackupRecord::Counter { key: store::decode_key(row)?, total: row.get(2)?, expires })
        },
    },
    ExportedTable {
        file: DatabaseFile::Store,
        query: "SELECT name, bytes, rowid FROM blobs WHERE rowid > ? ORDER BY rowid",
        decode_row: |row| Ok(BackupRecord::from_blob(row.get(0)?, row.get_ref(1)?.as_blob()?)),
    },
    // Messages on the other queues only refer to items, so the tick sends them again.
    ExportedTable {
        file: DatabaseFile::Queues,
        query: "SELECT body, id FROM messages WHERE id > ? AND queue LIKE 'events%' ORDER BY id",
        decode_row: |row| decompress_body(row, 0).map(BackupRecord::Event),
    },
];

fn decode_item_row(row: &Row<'_>) -> rusqlite::Result<BackupRecord> {
    const FIRST_INDEX_COLUMN: usize = 6;
    let mut index_entries = Vec::new();
    for (&index, column) in Index::ALL.iter().zip((FIRST_INDEX_COLUMN..).step_by(2)) {
        if let (Some(partition), Some(sort)) = (row.get(column)?, row.get(column + 1)?) {
            index_entries.push((index, Key { partition, sort }));
        }
    }
    Ok(BackupRecord::Item(Item { index_entries, ..store::decode_item(row)? }))
}

struct RecordBatch {
    records: Vec<BackupRecord>,
    last_row_id: i64,
}

impl ExportedTable {
    fn read_batch(&self, db: &Connection, after_row_id: i64) -> rusqlite::Result<RecordBatch> {
        let mut select = db.prepare(self.query)?;
        let row_id_column = select.column_count() - 1;
        let mut rows = select.query([after_row_id])?;
        let mut batch = RecordBatch { records: Vec::new(), last_row_id: after_row_id };
        let mut weight = 0;
        while let Some(row) = rows.next()? {
            let record = (self.decode_row)(row)?;
            weight += record.estimate_weight();
            if weight > BackupRecord::MAX_BATCH_WEIGHT && !batch.records.is_empty() {
                break;
            }
            batch.records.push(record);
            batch.last_row_id = row.get(row_id_column)?;
        }
        Ok(batch)
    }
}

impl LocalBackend {
    /// Reads as many records after `cursor` as one restore request should carry. An empty result means the end.
    pub async fn read_backup_records(&self, cursor: &mut BackupCursor) -> Result<Vec<BackupRecord>> {
        while let Some(table) = TABLES.get(cursor.table_index) {
            let database = match table.file {
                DatabaseFile::Store => &*self.database,
                DatabaseFile::Queues => &self.queues.database,
            };
            let after_row_id = cursor.last_row_id;
            let batch = database.read(move |db| table.read_batch(db, after_row_id)).await?;
            if !batch.records.is_empty() {
                cursor.last_row_id = batch.last_row_id;
                return Ok(batch.records);
            }
            *cursor = BackupCursor { table_index: cursor.table_index + 1, last_row_id: 0 };
        }
        Ok(Vec::new())
    }
}
