//! Bulk writes that run as effects: writing a commit's deferred items, and purging a partition.

use anyhow::Context;
use futures::future::try_join_all;

use super::Db;
use crate::ports::{Item, MAX_COMMIT_WRITES, Range, StoreError, Write, WriteCondition};
use crate::{Error, Result};

const MAX_CONCURRENT_INSERTS: usize = 50;
const MAX_PURGE_COMMITS: usize = 100;

impl Db {
    /// Inserts the items that [`Txn::append`] stored in the blob `blob_name`.
    pub async fn write_deferred_items(&self, blob_name: &str) -> Result<()> {
        let json = self.blobs().get(blob_name).await?.ok_or_else(|| Error::not_found("blob", blob_name))?;
        let items: Vec<Item> = serde_json::from_slice(&json)
            .with_context(|| format!("blob {blob_name} is damaged"))
            .map_err(Error::Corrupt)?;
        for batch in items.chunks(MAX_CONCURRENT_INSERTS) {
            try_join_all(Vec::from_iter(batch.iter().map(|item| self.insert_if_absent(item)))).await?;
            self.job_signal().notify_waiters();
        }
        Ok(())
    }

    /// An existing item may have been updated since an earlier attempt inserted it, so it is not overwritten.
    async fn insert_if_absent(&self, item: &Item) -> Result<()> {
        match self.store().commit(vec![Write::Put(item.clone(), WriteCondition::Absent)]).await {
            Err(StoreError::Conflict) if self.get_item(item.key.clone()).await?.is_some() => Ok(()),
            result => Ok(result?),
        }
    }

    /// Deletes up to `MAX_PURGE_COMMITS` batches of items, and returns whether more may remain.
    pub async fn purge_partition(&self, partition: &str) -> Result<bool> {
        for _ in 0..MAX_PURGE_COMMITS {
            let items = self.store().range(Range::new(partition, MAX_COMMIT_WRITES)).await?;
            if items.is_empty() {
                return Ok(false);
            }
            let deletes = items.into_iter().map(|item| Write::Delete(item.key, WriteCondition::Unconditional));
            self.store().commit(deletes.collect()).await?;
        }
        Ok(true)
    }
}
