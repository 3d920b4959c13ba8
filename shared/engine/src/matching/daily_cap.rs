//! The daily cap on starts, and each ticket's share of it.
//!
//! The account's counter is updated outside every commit, so that starts never conflict with each other. A ticket's
//! count is committed with its starts. It is stored in the claim of the ticket's creation event, which a new ticket's
//! event reads and writes anyway. Other events read that item in the same batch as their own claim.

use beckon_domain::config::Config;
use beckon_domain::delivery::Claim;
use beckon_domain::event::Event;
use beckon_domain::util::time::days;

use crate::Result;
use crate::ports::{CounterResult, CounterUpdate, Key};
use crate::storage::records::CLAIM_TTL;
use crate::storage::{Db, Txn, keys};

/// The [`Event::key`] of the creation of the event's ticket. `None` if no ticket cap applies to the event.
fn get_creation_key(config: &Config, event: &Event) -> Option<&'static str> {
    let ticket = event.ticket.as_ref().filter(|_| config.settings.daily_cap.is_some())?;
    Some(if ticket.source.is_code_host() { "opened" } else { "created" })
}

/// The item that counts the starts of the event's ticket. `None` if no ticket cap applies to the event.
pub fn ticket_counter_key(config: &Config, event: &Event) -> Option<Key> {
    get_creation_key(config, event).map(|creation_key| keys::claim_key(&event.get_subject(), creation_key))
}

/// How many more starts the event's ticket may cause today.
pub async fn get_remaining_ticket_starts(txn: &mut Txn<'_>, config: &Config, event: &Event) -> Result<u64> {
    let Some((key, daily_cap)) = ticket_counter_key(config, event).zip(config.settings.daily_cap) else {
        return Ok(u64::MAX);
    };
    let starts = txn.get::<Claim>(key).await?.map(|claim| claim.ticket_starts).unwrap_or_default();
    Ok(starts.get_remaining(txn.now.epoch_day(), daily_cap))
}

/// Adds `start_count` to the ticket's count for today. The caller writes `claim`, which is the claim of `event`.
pub async fn add_ticket_starts(
    txn: &mut Txn<'_>,
    config: &Config,
    event: &Event,
    claim: &mut Claim,
    start_count: u64,
) -> Result<()> {
    let Some(creation_key) = get_creation_key(config, event).filter(|_| start_count > 0) else { return Ok(()) };
    if event.key == creation_key {
        claim.ticket_starts.add(txn.now.epoch_day(), start_count);
        return Ok(());
    }
    let stored = txn.get::<Claim>(keys::claim_key(&claim.subject, creation_key)).await?;
    let mut creation_claim = stored.unwrap_or_else(|| Claim {
        subject: claim.subject.clone(),
        event: creation_key.to_owned(),
        ..Claim::default()
    });
    creation_claim.ticket_starts.add(txn.now.epoch_day(), start_count);
    // Extends the claim's TTL past the end of the day.
    creation_claim.decided_at = creation_claim.decided_at.max(txn.now + days(2) - CLAIM_TTL);
    txn.put(&creation_claim);
    Ok(())
}

/// Acquires up to `requested` permits for `day` without exceeding `cap`. Returns how many it acquired.
pub async fn acquire_daily_permits(db: &Db, day: i64, mut requested: u64, cap: Option<u32>) -> Result<u64> {
    while requested > 0 {
        let CounterResult::Rejected(used) = add_to_daily_counter(db, day, requested.cast_signed(), cap).await? else {
            break;
        };
        let available = u64::from(cap.unwrap_or(0)).saturating_sub(used.cast_unsigned());
        requested = available.min(requested - 1);
    }
    Ok(requested)
}

/// How many more starts `cap` allows today.
pub async fn get_remaining_daily_permits(db: &Db, cap: Option<u32>) -> Result<u64> {
    let Some(cap) = cap else { return Ok(u64::MAX) };
    let (CounterResult::Applied(used) | CounterResult::Rejected(used)) =
        add_to_daily_counter(db, db.now().epoch_day(), 0, None).await?;
    Ok(u64::from(cap).saturating_sub(used.max(0).cast_unsigned()))
}

pub async fn release_daily_permits(db: &Db, day: i64, unused_count: u64) -> Result<()> {
    add_to_daily_counter(db, day, -unused_count.cast_signed(), None).await?;
    Ok(())
}

async fn add_to_daily_counter(db: &Db, day: i64, amount: i64, cap: Option<u32>) -> Result<CounterResult> {
    let update = CounterUpdate {
        key: keys::daily_starts_key(day),
        amount,
        max_value: cap.map(i64::from),
        expires_at: Some(db.now() + days(2)),
    };
    Ok(db.store().update_counter(update).await?)
}
