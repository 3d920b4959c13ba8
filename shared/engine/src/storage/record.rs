//! The trait that maps a record to an item, and decoding an item.

use anyhow::{Context, anyhow};
use beckon_domain::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Retention;
use crate::format::FORMAT;
use crate::ports::{Index, Item, Key};
use crate::{Error, Result};

pub trait Record: Serialize + DeserializeOwned + Send + Sync {
    fn key(&self) -> Key;

    fn index_entries(&self) -> Vec<(Index, Key)> {
        Vec::new()
    }

    /// The time from which the record counts as deleted. `None` if it never expires.
    fn expires_at(&self, _: Retention) -> Option<Time> {
        None
    }

    /// The item's TTL. It is later than [`Record::expires_at`] if the item is needed to find a longer-lived blob.
    fn stored_until(&self, retention: Retention) -> Option<Time> {
        self.expires_at(retention)
    }
}

pub fn decode<T: Record>(item: &Item) -> Result<T> {
    let Key { partition, sort } = &item.key;
    if item.format > FORMAT {
        return Err(anyhow!("item {partition} {sort} has format {}, from a newer Beckon; upgrade", item.format).into());
    }
    serde_json::from_str(&item.body)
        .with_context(|| format!("item {partition} {sort} is damaged"))
        .map_err(Error::Corrupt)
}
