//! Paginated queries, newest first. Filters use indexes, so a selective filter costs no more than a broad one.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use beckon_api_types::common::{ListQuery, Page};
use futures::future::try_join_all;
use serde::Serialize;

use super::{Db, Partition, Record, decode, keys};
use crate::Result;
use crate::format::to_json;
use crate::ports::{Index, Key, Range};

/// Keeps a response below Lambda's size limit after API Gateway has escaped it.
const MAX_PAGE_BYTES: usize = 2_500_000;
/// The duration after which a scanning request returns its page. It is well below API Gateway's timeout.
pub const PAGE_TIME_LIMIT: Duration = Duration::from_secs(10);
const READ_BATCH_SIZE: usize = 250;
/// After this many batches, a partial page is returned with a cursor.
const MAX_READS_PER_PAGE: usize = 80;

/// The partitions that a query reads. A record must be listed in all of them; they share the records' sort keys.
pub struct QueryPlan {
    /// The partition of the records.
    pub partition: String,
    pub indexes: Vec<(Index, String)>,
    /// A partition of other records, such as a rule's log.
    pub join_partition: Option<String>,
}

impl QueryPlan {
    pub fn from_partition(partition: impl Into<String>) -> Self {
        Self { partition: partition.into(), indexes: Vec::new(), join_partition: None }
    }

    /// Uses one index for each filter of `query`.
    pub fn from_query(partition: Partition, query: &ListQuery) -> Self {
        Self::from_partition(partition)
            .with_filter(Index::State, query.state.as_deref())
            .with_filter(Index::Rule, query.rule.as_deref())
            .with_filter(Index::Ticket, query.ticket.as_deref())
    }

    pub fn with_filter(mut self, index: Index, value: Option<&str>) -> Self {
        self.indexes.extend(value.map(|value| (index, keys::index_partition(&self.partition, index, value))));
        self
    }
}

pub struct RecordBatch<T> {
    pub records: Vec<T>,
    /// The `after` of the next batch. `None` if there are no more records.
    pub next: Option<String>,
}

impl Db {
    /// Reads one page. `to_view` returns `None` for a record that a lagging index listed but that no longer matches.
    pub async fn read_page<T: Record, V: Serialize>(
        &self,
        plan: &QueryPlan,
        query: &ListQuery,
        to_view: impl Fn(T) -> Option<V>,
    ) -> Result<Page<V>> {
        let limit = query.validate_limit()?;
        let mut items = Vec::new();
        let mut byte_count = 0;
        let mut after = query.get_cursor();
        let mut last_sort_key = None;
        // One extra record shows whether there is a next page. Later batches are needed only if records are filtered.
        let mut batch_size = READ_BATCH_SIZE.min(limit + 1);
        for _ in 0..MAX_READS_PER_PAGE {
            let batch = self.read_batch::<T>(plan, after, batch_size).await?;
            for record in batch.records.into_iter().filter(|record| self.is_retained(record)) {
                let sort_key = record.key().sort;
                let Some(item) = to_view(record) else { continue };
                if items.len() == limit || byte_count > MAX_PAGE_BYTES {
                    return Ok(Page { items, next: last_sort_key });
                }
                byte_count += to_json(&item).len();
                items.push(item);
                last_sort_key = Some(sort_key);
            }
            after = batch.next;
            batch_size = READ_BATCH_SIZE;
            if after.is_none() {
                break;
            }
        }
        Ok(Page { items, next: after })
    }

    /// Reads up to `limit` records past the sort key `after`, in descending order.
    pub async fn read_batch<T: Record>(
        &self,
        plan: &QueryPlan,
        after: Option<String>,
        limit: usize,
    ) -> Result<RecordBatch<T>> {
        let store = self.store();
        let build_range =
            |partition: &str| Range { after: after.clone(), descending: true, ..Range::new(partition, limit) };
        if plan.join_partition.is_none() && plan.indexes.is_empty() {
            let items = store.range(build_range(&plan.partition)).await?;
            let next = items.get(limit - 1).map(|last| last.key.sort.clone());
            return Ok(RecordBatch { records: items.iter().map(decode).collect::<Result<_>>()?, next });
        }
        let reads = plan.indexes.iter().map(|(index, partition)| store.index_range(*index, build_range(partition)));
        let index_pages = try_join_all(reads).await?;
        let mut sort_key_lists: Vec<Vec<_>> =
            index_pages.iter().map(|entries| entries.iter().map(|entry| entry.sort.clone()).collect()).collect();
        if let Some(partition) = &plan.join_partition {
            let items = store.range(build_range(partition)).await?;
            sort_key_lists.push(items.into_iter().map(|item| item.key.sort).collect());
        }
        let RecordBatch { records: sort_keys, next } = intersect_sort_keys(&sort_key_lists, limit);
        let mut item_keys: HashMap<_, _> =
            index_pages.into_iter().flatten().map(|entry| (entry.sort, entry.item_key)).collect();
        let to_item_key = |sort_key| item_keys.remove(&sort_key).unwrap_or_else(|| Key::new(&plan.partition, sort_key));
        let keys = sort_keys.into_iter().map(to_item_key).collect();
        Ok(RecordBatch { records: self.get_existing(keys).await?, next })
    }
}

/// Intersects descending `lists` of up to `limit` sort keys each.
///
/// The cursor skips to the next key of the sparsest list, so a selective filter combined with a broad one is cheap.
fn intersect_sort_keys(lists: &[Vec<String>], limit: usize) -> RecordBatch<String> {
    // Below this key, at least one list has not been read.
    let lower_bound = lists.iter().filter_map(|list| list.get(limit - 1)).max();
    let next = lower_bound.and_then(|lower_bound| {
        let get_cursor = |list: &Vec<String>| match list.iter().find(|key| *key < lower_bound) {
            // This sorts just above `key`, so the next batch includes `key`.
            Some(key) => Some(format!("{key}-")),
            None => (list.len() == limit).then(|| lower_bound.clone()),
        };
        lists.iter().map(get_cursor).min().flatten()
    });
    let other_lists: Vec<HashSet<_>> = lists.iter().skip(1).map(|list| list.iter().collect()).collect();
    let is_common = |key: &&String| Some(*key) >= lower_bound && other_lists.iter().all(|list| list.contains(key));
    RecordBatch { records: lists[0].iter().filter(is_common).cloned().collect(), next }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paginated_intersection_equals_the_full_intersection() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let mut generate_list = || {
                let sparsity = random.u8(1..6);
                (0..60_u64).rev().filter(|_| random.u8(..sparsity) == 0).map(keys::format_id).collect::<Vec<_>>()
            };
            let lists = [generate_list(), generate_list(), generate_list()];
            let mut actual = Vec::new();
            let mut cursor = Some("~".to_owned());
            while let Some(after) = cursor {
                let read_page = |list: &Vec<String>| list.iter().filter(|key| **key < after).take(4).cloned().collect();
                let batch = intersect_sort_keys(&lists.each_ref().map(read_page), 4);
                actual.extend(batch.records);
                cursor = batch.next;
            }
            let expected = lists[0].iter().filter(|key| lists.iter().all(|list| list.contains(key)));
            assert_eq!(actual, expected.cloned().collect::<Vec<_>>());
        }
    }
}
