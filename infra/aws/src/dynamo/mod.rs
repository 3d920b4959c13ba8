//! The store port on one DynamoDB table.

mod item;
mod read;
mod retry;
mod write;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_dynamodb::Client;
use beckon_engine::ports::{
    CounterResult, CounterUpdate, Index, IndexEntry, Item, Key, KeyPage, Range, Store, StoreError, Write,
    WriteCondition, validate_commit,
};

const MAX_BATCH_WRITE_ITEMS: usize = 25;

pub struct DynamoStore {
    client: Client,
    /// For conditional writes and counters. The SDK would retry a write whose response was lost, and the retry would
    /// fail its own condition or be counted twice.
    non_retrying_client: Client,
    table: String,
}

impl DynamoStore {
    pub fn new(sdk: &SdkConfig, table: &str) -> Self {
        let config = aws_sdk_dynamodb::config::Builder::from(sdk).retry_config(RetryConfig::disabled());
        Self {
            client: Client::new(sdk),
            non_retrying_client: Client::from_conf(config.build()),
            table: table.to_owned(),
        }
    }
}

#[async_trait]
impl Store for DynamoStore {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Item>>, StoreError> {
        Ok(self.get_items(&keys).await?)
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>, StoreError> {
        Ok(self.query(None, &range, item::decode_item).await?)
    }

    async fn index_range(&self, index: Index, range: Range) -> Result<Vec<IndexEntry>, StoreError> {
        let sort_key_name = item::KeyNames::for_index(index).sort;
        let decode_entry = |attributes: &item::Attributes| {
            Ok(IndexEntry {
                sort: item::get_string(attributes, &sort_key_name)?,
                item_key: item::decode_key(attributes)?,
            })
        };
        Ok(self.query(Some(index), &range, decode_entry).await?)
    }

    async fn scan_unexpiring(&self, after: Option<Key>, limit: usize) -> Result<KeyPage, StoreError> {
        Ok(self.scan_keys(after.as_ref(), limit).await?)
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        validate_commit(&writes)?;
        // A transaction costs twice as much, so a single write does not use one.
        match &writes[..] {
            [] => Ok(()),
            [Write::Put(item, condition)] => self.put_item(item, *condition).await,
            [Write::Delete(key, WriteCondition::Unconditional)] => Ok(self.delete_item(key).await?),
            _ => self.write_transaction(&writes).await,
        }
    }

    async fn put_all(&self, items: Vec<Item>) -> Result<(), StoreError> {
        items.iter().try_for_each(Item::validate)?;
        for batch in items.chunks(MAX_BATCH_WRITE_ITEMS) {
            self.put_batch(batch).await?;
        }
        Ok(())
    }

    async fn update_counter(&self, update: CounterUpdate) -> Result<CounterResult, StoreError> {
        self.add_to_counter(&update).await
    }
}
