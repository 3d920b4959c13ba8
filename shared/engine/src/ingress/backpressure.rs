//! Backpressure for endpoints: refusing new events once an endpoint has [`MAX_HELD_PER_ENDPOINT`] held.

use std::collections::HashSet;

use beckon_domain::Time;
use beckon_domain::delivery::held::{HeldEvent, MAX_HELD_PER_ENDPOINT};

use crate::ports::{CounterResult, CounterUpdate};
use crate::storage::records::EndpointBacklog;
use crate::storage::{Db, decode, keys};
use crate::{Error, Result};

/// What one batch of the matcher did with an endpoint's events.
#[derive(Clone, Copy, Default)]
pub struct BacklogUpdate {
    /// The configuration version, if the batch held any event.
    pub held_config_version: Option<u64>,
    pub max_sequence_number: u64,
}

/// While an endpoint's events are being held, numbers each new one, so that those still on the queue count towards the
/// limit. Returns `None` at other times, and fails with [`Error::BacklogFull`] at the limit.
pub async fn assign_sequence_number(db: &Db, connection: &str) -> Result<Option<u64>> {
    let backlog = db.get::<EndpointBacklog>(keys::backlog_key(connection)).await?;
    let Some(backlog) = backlog.filter(|backlog| db.now() < backlog.until) else { return Ok(None) };
    if backlog.config_version != db.get_config_version().await? {
        return Ok(None);
    }
    let max_value =
        (backlog.last_sequence_number + MAX_HELD_PER_ENDPOINT).cast_signed() - backlog.held_count.cast_signed();
    let key = keys::backlog_counter_key(connection);
    let update = CounterUpdate { key, amount: 1, max_value: Some(max_value), expires_at: None };
    match db.store().update_counter(update).await? {
        CounterResult::Applied(sequence_number) => Ok(Some(sequence_number.cast_unsigned())),
        CounterResult::Rejected(_) => Err(Error::BacklogFull(format!(
            "endpoint `{connection}` holds {MAX_HELD_PER_ENDPOINT} events, which is the limit; send this again later"
        ))),
    }
}

/// Counts the held events of `connection` again. With no `update`, it changes only a backlog record that exists.
pub async fn refresh_backlog(db: &Db, connection: &str, update: Option<BacklogUpdate>) -> Result<()> {
    db.transact(async |txn| {
        let mut backlog = match txn.get::<EndpointBacklog>(keys::backlog_key(connection)).await? {
            Some(backlog) => backlog,
            None if update.is_some() => EndpointBacklog { connection: connection.to_owned(), ..Default::default() },
            None => return Ok(()),
        };
        let items = db.list_all_items(keys::held_partition(connection), "").await?;
        let mut holds = items.iter().map(decode).collect::<Result<Vec<HeldEvent>>>()?;
        holds.retain(|held| db.is_retained(held));

        let update = update.unwrap_or_default();
        backlog.held_count = holds.iter().map(|held| &held.delivery).collect::<HashSet<_>>().len() as u64;
        backlog.last_sequence_number = backlog.last_sequence_number.max(update.max_sequence_number);
        if let Some(config_version) = update.held_config_version {
            backlog.config_version = config_version;
            // Caps and budgets reset at midnight UTC.
            backlog.until = holds.iter().map(|held| held.expires_at).fold(txn.now.start_of_next_day(), Time::min);
        }
        txn.put(&backlog);
        Ok(())
    })
    .await
}
