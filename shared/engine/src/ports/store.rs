//! The store port: a table of versioned items with sparse indexes, atomic commits and counters.

use std::collections::HashSet;

use async_trait::async_trait;
use beckon_domain::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    #[serde(rename = "part")]
    pub partition: String,
    pub sort: String,
}

impl Key {
    pub fn new(partition: impl Into<String>, sort: impl Into<String>) -> Self {
        Self { partition: partition.into(), sort: sort.into() }
    }
}

/// A sparse, keys-only index. It is eventually consistent, so its entries are only candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Index {
    Wake,
    State,
    Rule,
    Ticket,
}

impl Index {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub key: Key,
    /// Random for each write, so that a writer can distinguish its own write from another's.
    pub version: i64,
    pub format: u32,
    pub body: String,
    /// The item is deleted some time after this, and stays readable until then.
    #[serde(rename = "expires")]
    pub expires_at: Option<Time>,
    /// The item's key in each index. No two items have the same key in an index. Reads leave this empty.
    #[serde(rename = "entries")]
    pub index_entries: Vec<(Index, Key)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteCondition {
    Unconditional,
    Absent,
    Version(i64),
}

#[derive(Clone, Debug)]
pub enum Write {
    Put(Item, WriteCondition),
    Delete(Key, WriteCondition),
    Check(Key, WriteCondition),
}

impl Write {
    pub fn key(&self) -> &Key {
        match self {
            Self::Put(Item { key, .. }, _) | Self::Delete(key, _) | Self::Check(key, _) => key,
        }
    }

    pub fn as_put_item(&self) -> Option<&Item> {
        if let Self::Put(item, _) = self { Some(item) } else { None }
    }

    pub fn condition(&self) -> WriteCondition {
        match self {
            Self::Put(_, condition) | Self::Delete(_, condition) | Self::Check(_, condition) => *condition,
        }
    }
}

/// A range of one partition, in sort key order.
#[derive(Clone, Debug, Default)]
pub struct Range {
    pub partition: String,
    pub prefix: String,
    /// The exclusive start key, in the direction of `descending`.
    pub after: Option<String>,
    pub descending: bool,
    pub limit: usize,
}

impl Range {
    pub fn new(partition: impl Into<String>, limit: usize) -> Self {
        Self { partition: partition.into(), limit, ..Self::default() }
    }

    /// The lowest and highest sort key to read, or `None` if the range is empty. Adapters exclude `after` itself.
    pub fn bounds(&self) -> Option<(String, String)> {
        let mut low = if self.prefix.is_empty() { " ".to_owned() } else { self.prefix.clone() };
        let mut high = format!("{}{}", self.prefix, char::MAX);
        match self.after.clone() {
            Some(after) if self.descending => high = high.min(after),
            Some(after) => low = low.max(after),
            None => {}
        }
        (low <= high && self.limit > 0).then_some((low, high))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexEntry {
    /// The sort key in the index.
    pub sort: String,
    pub item_key: Key,
}

/// One page of [`Store::scan_unexpiring`].
#[derive(Clone, Debug, Default)]
pub struct KeyPage {
    pub keys: Vec<Key>,
    /// The `after` of the next page. `None` on the last page.
    pub next: Option<Key>,
}

/// An atomic addition to a counter. It is rejected entirely if the result would exceed `max_value`.
#[derive(Clone, Debug)]
pub struct CounterUpdate {
    pub key: Key,
    pub amount: i64,
    pub max_value: Option<i64>,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterResult {
    Applied(i64),
    /// With the counter's unchanged value.
    Rejected(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Nothing was written: a condition failed, or a concurrent transaction used the same items.
    #[error("another writer changed the same items")]
    Conflict,
    #[error("{0}")]
    OverLimit(String),
    /// A write may or may not have happened.
    #[error(transparent)]
    Unavailable(#[from] anyhow::Error),
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Strongly consistent. The results are in the order of `keys`, which may contain duplicates.
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Item>>, StoreError>;

    /// Strongly consistent. Fewer than `range.limit` items means that there are no more.
    async fn range(&self, range: Range) -> Result<Vec<Item>, StoreError>;

    async fn index_range(&self, index: Index, range: Range) -> Result<Vec<IndexEntry>, StoreError>;

    /// Examines up to `limit` items of any partition past `after`, and returns the keys of those with no expiry.
    /// A page can be empty before the last. A full pass reads the whole store, so it is only for garbage collection
    /// and erasure.
    async fn scan_unexpiring(&self, after: Option<Key>, limit: usize) -> Result<KeyPage, StoreError>;

    /// Atomic, and durable when it returns.
    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError>;

    /// Any number of distinct items, with no conditions. After an error, some may have been written.
    async fn put_all(&self, items: Vec<Item>) -> Result<(), StoreError>;

    /// Counters never conflict, and share no keys with items.
    async fn update_counter(&self, update: CounterUpdate) -> Result<CounterResult, StoreError>;
}

/// DynamoDB's limits, less an allowance for attribute names. Both adapters enforce them.
pub const MAX_ITEM_BYTES: usize = 399 * 1024;
pub const MAX_COMMIT_WRITES: usize = 100;
pub const MAX_COMMIT_BYTES: usize = 3900 * 1024;

impl Item {
    pub fn size(&self) -> usize {
        self.body.len() + self.keys().map(|key| key.partition.len() + key.sort.len()).sum::<usize>()
    }

    fn keys(&self) -> impl Iterator<Item = &Key> {
        self.index_entries.iter().map(|(_, key)| key).chain([&self.key])
    }

    pub fn validate(&self) -> Result<(), StoreError> {
        for Key { partition, sort } in self.keys() {
            if !(1..=2048).contains(&partition.len()) || !(1..=1024).contains(&sort.len()) {
                return Err(StoreError::OverLimit(format!(
                    "a key is empty or too long: partition {} bytes (limit 2048), sort key {} bytes (limit 1024)",
                    partition.len(),
                    sort.len()
                )));
            }
        }
        if self.size() > MAX_ITEM_BYTES {
            let Key { partition, sort } = &self.key;
            return Err(StoreError::OverLimit(format!(
                "item {partition} {sort} is over 399 KiB: {} bytes",
                self.size()
            )));
        }
        Ok(())
    }
}

pub fn validate_commit(writes: &[Write]) -> Result<(), StoreError> {
    let items = || writes.iter().filter_map(Write::as_put_item);
    items().try_for_each(Item::validate)?;
    let byte_count: usize = items().map(Item::size).sum();
    let mut seen_keys = HashSet::new();
    let message = if writes.len() > MAX_COMMIT_WRITES {
        format!("a commit has over {MAX_COMMIT_WRITES} writes: {}", writes.len())
    } else if byte_count > MAX_COMMIT_BYTES {
        format!("a commit is over 3,900 KiB: {byte_count} bytes")
    } else if let Some(key) = writes.iter().map(Write::key).find(|key| !seen_keys.insert(*key)) {
        format!("a commit repeats a key: {} {}", key.partition, key.sort)
    } else {
        return Ok(());
    };
    Err(StoreError::OverLimit(message))
}
