//! The store port on SQLite. `store.sql` has the schema.

use std::sync::Arc;

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_engine::ports::{
    CounterResult, CounterUpdate, Index, IndexEntry, Item, Key, KeyPage, Range, Store, StoreError, Write,
    WriteCondition, validate_commit,
};
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::database::{Database, compress_body, decompress_body};

pub struct SqliteStore(pub Arc<Database>);

#[async_trait]
impl Store for SqliteStore {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Item>>, StoreError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let read = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT part, sort, version, format, expires, body FROM items WHERE part = ? AND sort = ?",
            )?;
            keys.iter().map(|key| select.query_row((&key.partition, &key.sort), decode_item).optional()).collect()
        };
        Ok(self.0.read(read).await?)
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>, StoreError> {
        Ok(self.0.read(move |db| select_range(db, "version, format, expires, body", "", &range, decode_item)).await?)
    }

    async fn index_range(&self, index: Index, range: Range) -> Result<Vec<IndexEntry>, StoreError> {
        let entry = |row: &Row<'_>| Ok(IndexEntry { item_key: decode_key(row)?, sort: row.get(2)? });
        Ok(self
            .0
            .read(move |db| select_range(db, &format!("{index}_sort"), &format!("{index}_"), &range, entry))
            .await?)
    }

    async fn scan_unexpiring(&self, after: Option<Key>, limit: usize) -> Result<KeyPage, StoreError> {
        let scan = move |db: &Connection| {
            let mut select = db.prepare_cached(
                "SELECT part, sort, expires IS NULL FROM items WHERE (part, sort) > (?, ?) ORDER BY part, sort",
            )?;
            let after = after.unwrap_or_else(|| Key::new("", ""));
            let rows = select.query_map((&after.partition, &after.sort), |row| Ok((decode_key(row)?, row.get(2)?)))?;
            let rows: Vec<(Key, bool)> = rows.take(limit).collect::<rusqlite::Result<_>>()?;
            let next = rows.last().filter(|_| rows.len() == limit).map(|(key, _)| key.clone());
            let keys = rows.into_iter().filter_map(|(key, is_unexpiring)| is_unexpiring.then_some(key)).collect();
            Ok(KeyPage { keys, next })
        };
        Ok(self.0.read(scan).await?)
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        validate_commit(&writes)?;
        // Compressed here, because all callers share the writer thread.
        let compress =
            |write: &Write| if let Write::Put(item, _) = write { compress_body(&item.body) } else { Vec::new() };
        let bodies: Vec<_> = writes.iter().map(compress).collect();
        let commit = move |db: &Connection| {
            for write in &writes {
                if !is_condition_met(db, write.key(), write.condition())? {
                    return Ok(false);
                }
            }
            for (write, body) in writes.iter().zip(&bodies) {
                match write {
                    Write::Put(item, _) => put_item(db, item, body)?,
                    Write::Delete(key, _) => {
                        let mut delete = db.prepare_cached("DELETE FROM items WHERE part = ? AND sort = ?")?;
                        delete.execute((&key.partition, &key.sort))?;
                    }
                    Write::Check(..) => {}
                }
            }
            Ok(true)
        };
        let is_committed = self.0.write(commit).await?;
        is_committed.ok_or(StoreError::Conflict)
    }

    async fn put_all(&self, items: Vec<Item>) -> Result<(), StoreError> {
        items.iter().try_for_each(Item::validate)?;
        if items.is_empty() {
            return Ok(());
        }
        let bodies: Vec<_> = items.iter().map(|item| compress_body(&item.body)).collect();
        Ok(self
            .0
            .write(move |db| items.iter().zip(&bodies).try_for_each(|(item, body)| put_item(db, item, body)))
            .await?)
    }

    async fn update_counter(&self, update: CounterUpdate) -> Result<CounterResult, StoreError> {
        let CounterUpdate { key, amount, max_value, expires_at } = update;
        let add = move |db: &Connection| {
            let mut select = db.prepare_cached("SELECT total FROM counters WHERE part = ? AND sort = ?")?;
            let previous_total: i64 =
                select.query_row((&key.partition, &key.sort), |row| row.get(0)).optional()?.unwrap_or(0);
            if max_value.is_some_and(|max_value| previous_total + amount > max_value) {
                return Ok(CounterResult::Rejected(previous_total));
            }
            db.prepare_cached(
                "INSERT INTO counters VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET total = ?3, expires = ?4",
            )?
            .execute((
                &key.partition,
                &key.sort,
                previous_total + amount,
                expires_at.map(Time::millis),
            ))?;
            Ok(CounterResult::Applied(previous_total + amount))
        };
        Ok(self.0.write(add).await?)
    }
}

pub fn decode_key(row: &Row<'_>) -> rusqlite::Result<Key> {
    Ok(Key { partition: row.get(0)?, sort: row.get(1)? })
}

pub fn decode_item(row: &Row<'_>) -> rusqlite::Result<Item> {
    Ok(Item {
        key: decode_key(row)?,
        version: row.get(2)?,
        format: row.get(3)?,
        expires_at: row.get::<_, Option<i64>>(4)?.map(Time::from_millis),
        body: decompress_body(row, 5)?,
        index_entries: Vec::new(),
    })
}

/// `column_prefix` selects the partition and sort columns that `range` applies to: empty, or such as `wake_`.
fn select_range<T>(
    db: &Connection,
    columns: &str,
    column_prefix: &str,
    range: &Range,
    decode_row: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    let Some((low, high)) = range.bounds() else { return Ok(Vec::new()) };
    let order = if range.descending { "DESC" } else { "ASC" };
    let partition_column = format_args!("{column_prefix}part");
    let sort_column = format_args!("{column_prefix}sort");
    let mut select = db.prepare_cached(&format!(
        "SELECT part, sort, {columns} FROM items
         WHERE {partition_column} = ? AND {sort_column} BETWEEN ? AND ? AND {sort_column} IS NOT ?
         ORDER BY {sort_column} {order}"
    ))?;
    select.query_map((&range.partition, low, high, &range.after), decode_row)?.take(range.limit).collect()
}

fn is_condition_met(db: &Connection, key: &Key, condition: WriteCondition) -> rusqlite::Result<bool> {
    let expected_version = match condition {
        WriteCondition::Unconditional => return Ok(true),
        WriteCondition::Absent => None,
        WriteCondition::Version(version) => Some(version),
    };
    let mut select = db.prepare_cached("SELECT version FROM items WHERE part = ? AND sort = ?")?;
    Ok(select.query_row((&key.partition, &key.sort), |row| row.get(0)).optional()? == expected_version)
}

fn put_item(db: &Connection, item: &Item, body: &[u8]) -> rusqlite::Result<()> {
    let [wake, state, rule, ticket] = [Index::Wake, Index::State, Index::Rule, Index::Ticket]
        .map(|index| item.index_entries.iter().find(|(entry_index, _)| *entry_index == index).map(|(_, key)| key));
    let mut insert =
        db.prepare_cached("INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    insert.execute(params![
        item.key.partition,
        item.key.sort,
        item.version,
        item.format,
        item.expires_at.map(Time::millis),
        wake.map(|key| &key.partition),
        wake.map(|key| &key.sort),
        state.map(|key| &key.partition),
        state.map(|key| &key.sort),
        rule.map(|key| &key.partition),
        rule.map(|key| &key.sort),
        ticket.map(|key| &key.partition),
        ticket.map(|key| &key.sort),
        body
    ])?;
    Ok(())
}
