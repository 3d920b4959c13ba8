//! Correcting stored times after the wall clock has stepped back.
//!
//! Anything that was scheduled or enabled while the clock was ahead would otherwise wait until that time is reached.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::config::resources::{Rule, Workspace};
use beckon_domain::job::Job;
use beckon_domain::polling::PollState;
use beckon_domain::providers::Connection;
use beckon_domain::pull_request::PullRequest;

use crate::Result;
use crate::caller::Caller;
use crate::config::{ConfigChange, ConfigService};
use crate::outbox::{Effect, EffectKind};
use crate::ports::{Index, Key, Range};
use crate::scheduler::timers::rewind_timer;
use crate::storage::{Db, Partition, Txn, keys};

/// How many entries of the due index one effect corrects.
const PAGE_SIZE: usize = 500;
/// How many resources one commit corrects.
const RESOURCE_BATCH_SIZE: usize = 25;

pub struct ClockCorrector {
    pub(crate) db: Db,
    pub(crate) config: Arc<ConfigService>,
}

impl ClockCorrector {
    /// Corrects one page of the due index, past the sort key `after`. Safe to repeat: an effect that is moved twice
    /// only runs early, and then checks its own condition.
    pub async fn correct_times(&self, step_seconds: u64, after: Option<String>) -> Result<()> {
        if after.is_none() {
            while self.config.change_config(&Caller::system(), |change| Ok(correct_config(change))).await? > 0 {}
        }
        let range = Range { after, ..Range::new(keys::DUE_PARTITION, PAGE_SIZE) };
        let page = self.db.store().index_range(Index::Wake, range).await?;
        let step = Duration::from_secs(step_seconds);
        for entry in &page {
            self.db.transact(async |txn| correct_due_item(txn, entry.item_key.clone(), step).await).await?;
        }
        let Some(last) = page.get(PAGE_SIZE - 1) else { return Ok(()) };
        self.db.schedule_effect(EffectKind::CorrectTimes { step_seconds, after: Some(last.sort.clone()) }).await
    }
}

/// Returns how many records it changed. Every configuration change also corrects the account's pause history.
fn correct_config(change: &mut ConfigChange<'_, '_>) -> usize {
    let config = change.config;
    let now = change.txn.now;
    let controls: Vec<_> = config
        .correct_future_times::<Rule>(now)
        .chain(config.correct_future_times::<Connection>(now))
        .chain(config.correct_future_times::<Workspace>(now))
        .take(RESOURCE_BATCH_SIZE)
        .collect();
    for control in &controls {
        change.put(control);
    }
    controls.len()
}

async fn correct_due_item(txn: &mut Txn<'_>, key: Key, step: Duration) -> Result<()> {
    let config = txn.load_config().await?;
    let now = txn.now;
    match Partition::from_key(&key) {
        Some(Partition::Timer) => rewind_timer(txn, &key.sort).await?,
        Some(Partition::PollState) => {
            if let Some(connection) = config.connections.get(&key.sort)
                && let Some(mut poll_state) = txn.get::<PollState>(key).await?
            {
                poll_state.rewind(config.get_active_since(connection), now);
                txn.put(&poll_state);
            }
        }
        Some(Partition::Effect) => {
            if let Some(mut effect) = txn.get::<Effect>(key).await? {
                effect.rewind(step, now);
                txn.put(&effect);
            }
        }
        Some(Partition::PullRequest) => {
            if let Some(mut pull_request) = txn.get::<PullRequest>(key).await? {
                pull_request.schedule.rewind(now);
                txn.put(&pull_request);
            }
        }
        Some(Partition::Job) => {
            if let Some(mut job) = txn.get::<Job>(key).await? {
                job.lease_until = job.lease_until.map(|until| until.min(now + config.settings.get_lease_duration()));
                txn.put(&job);
            }
        }
        _ => {}
    }
    Ok(())
}
