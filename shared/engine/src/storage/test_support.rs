//! In-memory ports for the unit tests of transactions.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{Db, Retention};
use crate::Result;
use crate::ports::{
    Blobs, CounterResult, CounterUpdate, IncomingMessage, Index, IndexEntry, Item, Key, KeyPage, OutgoingMessage,
    Queue, QueueSide, Queues, Range, Store, StoreError, SystemClock, Write, WriteCondition, validate_commit,
};
use crate::queue::QueueSender;
use crate::util::lock;

#[derive(Default)]
pub struct MemoryState {
    pub items: BTreeMap<Key, Item>,
    pub blobs: HashMap<String, Vec<u8>>,
    pub counters: HashMap<Key, i64>,
    pub sent_messages: Vec<OutgoingMessage>,
    pub commit_count: usize,
}

#[derive(Default)]
pub struct MemoryPorts(pub Mutex<MemoryState>);

pub fn create_db() -> (Db, Arc<MemoryPorts>) {
    let ports = Arc::new(MemoryPorts::default());
    let queue = QueueSender::new(ports.clone());
    (Db::new(ports.clone(), ports.clone(), Arc::new(SystemClock), queue, Retention::default()), ports)
}

#[async_trait]
impl Store for MemoryPorts {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Item>>, StoreError> {
        Ok(keys.iter().map(|key| lock(&self.0).items.get(key).cloned()).collect())
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        validate_commit(&writes)?;
        let mut state = lock(&self.0);
        state.commit_count += 1;
        for write in &writes {
            let stored = state.items.get(write.key());
            let current = stored.map_or(WriteCondition::Absent, |item| WriteCondition::Version(item.version));
            if ![WriteCondition::Unconditional, current].contains(&write.condition()) {
                return Err(StoreError::Conflict);
            }
        }
        for write in writes {
            match write {
                Write::Put(item, _) => state.items.insert(item.key.clone(), item),
                Write::Delete(key, _) => state.items.remove(&key),
                Write::Check(..) => None,
            };
        }
        Ok(())
    }

    async fn put_all(&self, items: Vec<Item>) -> Result<(), StoreError> {
        lock(&self.0).items.extend(items.into_iter().map(|item| (item.key.clone(), item)));
        Ok(())
    }

    async fn update_counter(&self, update: CounterUpdate) -> Result<CounterResult, StoreError> {
        let mut state = lock(&self.0);
        let value = state.counters.entry(update.key).or_default();
        *value += update.amount;
        Ok(CounterResult::Applied(*value))
    }

    async fn range(&self, _: Range) -> Result<Vec<Item>, StoreError> {
        unimplemented!("not used by transactions")
    }

    async fn index_range(&self, _: Index, _: Range) -> Result<Vec<IndexEntry>, StoreError> {
        unimplemented!("not used by transactions")
    }

    async fn scan_unexpiring(&self, _: Option<Key>, _: usize) -> Result<KeyPage, StoreError> {
        unimplemented!("not used by transactions")
    }
}

#[async_trait]
impl Blobs for MemoryPorts {
    async fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        lock(&self.0).blobs.insert(name.to_owned(), bytes);
        Ok(())
    }

    async fn get(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(lock(&self.0).blobs.get(name).cloned())
    }

    async fn delete_prefix(&self, _: &str) -> anyhow::Result<()> {
        unimplemented!("not used by transactions")
    }
}

#[async_trait]
impl Queues for MemoryPorts {
    async fn send(&self, _: Queue, messages: Vec<OutgoingMessage>) -> anyhow::Result<()> {
        lock(&self.0).sent_messages.extend(messages);
        Ok(())
    }

    async fn receive(&self, _: Queue, _: QueueSide, _: usize) -> anyhow::Result<Vec<IncomingMessage>> {
        unimplemented!("not used by transactions")
    }

    async fn acknowledge(&self, _: Queue, _: QueueSide, _: Vec<String>) -> anyhow::Result<()> {
        unimplemented!("not used by transactions")
    }

    async fn get_depth(&self, _: Queue, _: QueueSide) -> anyhow::Result<u64> {
        unimplemented!("not used by transactions")
    }
}
