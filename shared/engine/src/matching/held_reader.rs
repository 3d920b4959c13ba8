//! Reading the held events of a selection in pages, oldest first.
//!
//! A hold is one [`HeldEvent`] record. An event has one hold for each rule that held it.

use beckon_api_types::held_events::HeldSelection;
use beckon_domain::ValidationError;
use beckon_domain::delivery::held::HeldEvent;
use beckon_domain::util::validation::{require, require_identifier_length};

use crate::deliveries::DeliveryStore;
use crate::ports::{Index, Item, Range};
use crate::storage::{Db, Partition, decode, keys};
use crate::{Error, Result};

const READ_BATCH_SIZE: usize = 250;
const MAX_SELECTED_DELIVERIES: usize = 100;

pub struct HeldEventReader<'a> {
    db: &'a Db,
    rule: Option<String>,
    connection: Option<String>,
    /// Holds that have been read and not yet returned.
    buffer: Vec<HeldEvent>,
    after: Option<String>,
    is_exhausted: bool,
}

impl<'a> HeldEventReader<'a> {
    pub async fn open(db: &'a Db, deliveries: &DeliveryStore, selection: HeldSelection) -> Result<Self> {
        validate_selection(&selection)?;
        let HeldSelection { deliveries: mut delivery_ids, rule, connection, .. } = selection;
        let is_exhausted = !delivery_ids.is_empty();
        let mut reader = Self { db, rule, connection, buffer: Vec::new(), after: None, is_exhausted };
        delivery_ids.sort();
        delivery_ids.dedup();
        for id in &delivery_ids {
            let partition = keys::held_partition(&deliveries.get_delivery(id).await?.connection);
            let previous_length = reader.buffer.len();
            reader.buffer_items(&db.list_all_items(partition, &format!("{id}/")).await?)?;
            if reader.buffer.len() == previous_length {
                return Err(Error::not_found("held event", id));
            }
        }
        Ok(reader)
    }

    /// Returns the next holds, or `None` at the end. One event's holds are never split between pages.
    pub async fn read_page(&mut self) -> Result<Option<Vec<HeldEvent>>> {
        while !self.is_exhausted {
            self.read_batch().await?;
            // The last event's holds may continue in the next batch.
            let last_delivery = self.buffer.last().map(|held| held.delivery.clone());
            let complete_count = self.buffer.partition_point(|held| Some(&held.delivery) != last_delivery.as_ref());
            if complete_count > 0 && !self.is_exhausted {
                return Ok(Some(self.buffer.drain(..complete_count).collect()));
            }
        }
        Ok(Some(std::mem::take(&mut self.buffer)).filter(|page| !page.is_empty()))
    }

    async fn read_batch(&mut self) -> Result<()> {
        let store = self.db.store();
        let after = self.after.take();
        let items = if let Some(connection) = &self.connection {
            let range = Range { after, ..Range::new(keys::held_partition(connection), READ_BATCH_SIZE) };
            let items = store.range(range).await?;
            self.after = items.get(READ_BATCH_SIZE - 1).map(|last| last.key.sort.clone());
            items
        } else {
            let (index, value) = select_index(self.rule.as_deref());
            let partition = keys::index_partition(Partition::Held, index, value);
            let entries = store.index_range(index, Range { after, ..Range::new(partition, READ_BATCH_SIZE) }).await?;
            self.after = entries.get(READ_BATCH_SIZE - 1).map(|last| last.sort.clone());
            store.get(entries.into_iter().map(|entry| entry.item_key).collect()).await?.into_iter().flatten().collect()
        };
        self.is_exhausted = self.after.is_none();
        self.buffer_items(&items)
    }

    fn buffer_items(&mut self, items: &[Item]) -> Result<()> {
        for item in items {
            let held: HeldEvent = decode(item)?;
            if self.rule.as_ref().is_none_or(|rule| *rule == held.rule)
                && self.connection.as_ref().is_none_or(|connection| *connection == held.connection)
                && self.db.is_retained(&held)
            {
                self.buffer.push(held);
            }
        }
        Ok(())
    }
}

fn validate_selection(selection: &HeldSelection) -> Result<(), ValidationError> {
    let HeldSelection { deliveries, rule, connection, all } = selection;
    let has_filter = !deliveries.is_empty() || rule.is_some() || connection.is_some();
    require(*all != has_filter, "", "give `deliveries`, a `rule` or a `connection`, or else `all`")?;
    let problem = format!("give at most {MAX_SELECTED_DELIVERIES} at a time");
    require(deliveries.len() <= MAX_SELECTED_DELIVERIES, "deliveries", problem)?;
    require_identifier_length("rule", rule.as_deref())?;
    require_identifier_length("connection", connection.as_deref())
}

/// The index, and the value in it, that list the holds of `rule` or of all rules.
pub fn select_index(rule: Option<&str>) -> (Index, &str) {
    rule.map_or((Index::State, Partition::Held.as_str()), |rule| (Index::Rule, rule))
}
