//! DynamoDB reads: single items, batches, range queries and the key scan.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail};
use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes, Select};
use backon::BackoffBuilder;
use beckon_engine::ports::{Index, Item, Key, KeyPage, Range};
use futures::future::try_join_all;

use super::DynamoStore;
use super::item::{self, Attributes, EXPIRES, KeyNames, PARTITION_KEY, SORT_KEY, VERSION};
use super::retry::BACKOFF;
use crate::sdk::map_sdk_error;

const MAX_BATCH_GET_KEYS: usize = 100;

impl DynamoStore {
    pub(super) async fn get_items(&self, keys: &[Key]) -> Result<Vec<Option<Item>>> {
        if let [key] = keys {
            let request = self.client.get_item().table_name(&self.table).set_key(Some(item::encode_key(key)));
            let found = request.consistent_read(true).send().await.map_err(map_sdk_error("GetItem"))?.item;
            return Ok(vec![found.as_ref().map(item::decode_item).transpose()?]);
        }
        // BatchGetItem rejects duplicate keys.
        let distinct: Vec<_> = keys.iter().collect::<BTreeSet<_>>().into_iter().collect();
        let batches = try_join_all(distinct.chunks(MAX_BATCH_GET_KEYS).map(|batch| self.get_batch(batch))).await?;
        let found: HashMap<_, _> = batches.into_iter().flatten().map(|item| (item.key.clone(), item)).collect();
        Ok(keys.iter().map(|key| found.get(key).cloned()).collect())
    }

    async fn get_batch(&self, keys: &[&Key]) -> Result<Vec<Item>> {
        let mut pending_keys: Vec<_> = keys.iter().map(|key| item::encode_key(key)).collect();
        let mut items = Vec::new();
        let mut delays = BACKOFF.build();
        loop {
            let batch = KeysAndAttributes::builder().set_keys(Some(pending_keys)).consistent_read(true).build()?;
            let output = self.client.batch_get_item().request_items(&self.table, batch).send().await;
            let output = output.map_err(map_sdk_error("BatchGetItem"))?;
            for attributes in output.responses.iter().flat_map(HashMap::values).flatten() {
                items.push(item::decode_item(attributes)?);
            }
            pending_keys = output
                .unprocessed_keys
                .into_iter()
                .flat_map(HashMap::into_values)
                .flat_map(|unprocessed| unprocessed.keys)
                .collect();
            if pending_keys.is_empty() {
                return Ok(items);
            }
            let Some(delay) = delays.next() else {
                bail!("BatchGetItem: {} keys are still unprocessed after all retries", pending_keys.len())
            };
            tokio::time::sleep(delay).await;
        }
    }

    /// Requests only the attributes that the worker's role may scan. Counters have no version, so the filter omits
    /// them.
    pub(super) async fn scan_keys(&self, after: Option<&Key>, limit: usize) -> Result<KeyPage> {
        let request = self
            .client
            .scan()
            .table_name(&self.table)
            .consistent_read(true)
            .select(Select::SpecificAttributes)
            .projection_expression(format!("{PARTITION_KEY}, {SORT_KEY}"))
            .filter_expression(format!("attribute_exists({VERSION}) AND attribute_not_exists(#expires)"))
            .expression_attribute_names("#expires", EXPIRES)
            .limit(i32::try_from(limit)?)
            .set_exclusive_start_key(after.map(item::encode_key));
        let page = request.send().await.map_err(map_sdk_error("Scan"))?;
        Ok(KeyPage {
            keys: page.items().iter().map(item::decode_key).collect::<Result<_>>()?,
            next: page.last_evaluated_key().filter(|key| !key.is_empty()).map(item::decode_key).transpose()?,
        })
    }

    /// DynamoDB ends a page at 1 MB, so this reads further pages until it has `range.limit` results.
    pub(super) async fn query<T>(
        &self,
        index: Option<Index>,
        range: &Range,
        decode: impl Fn(&Attributes) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Some((low, high)) = range.bounds() else { return Ok(Vec::new()) };
        let KeyNames { partition, sort } = index.map_or_else(KeyNames::for_table, KeyNames::for_index);
        let mut results = Vec::new();
        let mut start_key = None;
        loop {
            let limit = range.limit - results.len() + usize::from(range.after.is_some());
            let request = self
                .client
                .query()
                .table_name(&self.table)
                .set_index_name(index.map(|index| index.to_string()))
                .consistent_read(index.is_none())
                .key_condition_expression(format!("{partition} = :part AND {sort} BETWEEN :low AND :high"))
                .expression_attribute_values(":part", AttributeValue::S(range.partition.clone()))
                .expression_attribute_values(":low", AttributeValue::S(low.clone()))
                .expression_attribute_values(":high", AttributeValue::S(high.clone()))
                .scan_index_forward(!range.descending)
                .limit(i32::try_from(limit)?)
                .set_exclusive_start_key(start_key);
            let page = request.send().await.map_err(map_sdk_error("Query"))?;
            let after_cursor =
                page.items().iter().filter(|attributes| item::get_string(attributes, &sort).ok() != range.after);
            for attributes in after_cursor.take(range.limit - results.len()) {
                results.push(decode(attributes)?);
            }
            start_key = page.last_evaluated_key.filter(|key| !key.is_empty());
            if start_key.is_none() || results.len() == range.limit {
                return Ok(results);
            }
        }
    }
}
