//! The tick: records uptime, sends a message for each item that is due before the next tick, and drains the
//! dead-letter queues.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::uptime::Uptime;
use futures::future::join_all;

use crate::Result;
use crate::dead_letters::DeadLetterService;
use crate::execution::uptime::load_uptime;
use crate::outbox::{Effect, EffectKind};
use crate::ports::{Index, IndexEntry, OutgoingMessage, Queue, Range};
use crate::queue::message::WorkMessage;
use crate::queue::{QueueSender, RoutedMessage, message};
use crate::storage::{CommitOutcome, Db, Partition, keys};
use crate::util::lock;

/// An idle tick reads only this many entries, however many are due later.
const FIRST_PAGE_SIZE: usize = 4;
const PAGE_SIZE: usize = 100;
/// Per tick. The remaining entries stay due for the next tick.
const MAX_PAGES: usize = 200;
/// After an outage every open pull request is overdue. Syncing them all at once would use up their connection's calls.
const MAX_SYNCS_PER_SECOND: u64 = 8;
const SENT_ENTRY_TTL: Duration = Duration::from_secs(20);

/// The due index entries that this process has recently sent a message for. With a tick every second, each would
/// otherwise be sent repeatedly while it waits for a worker.
#[derive(Default)]
struct SentEntryCache {
    cleared_at: Time,
    sort_keys: HashSet<String>,
}

impl SentEntryCache {
    fn insert_if_new(&mut self, sort_key: &str, now: Time) -> bool {
        if now.abs_diff(self.cleared_at) >= SENT_ENTRY_TTL {
            *self = Self { cleared_at: now, sort_keys: HashSet::new() };
        }
        self.sort_keys.insert(sort_key.to_owned())
    }
}

/// Spreads one tick's periodic syncs of pull requests over its interval.
struct SyncPacer {
    interval: Duration,
    sync_count: u64,
}

impl SyncPacer {
    /// The minimum delay of the message for `entry`, or `None` if it must wait for a later tick.
    fn admit_entry(&mut self, entry: &IndexEntry) -> Option<Duration> {
        if Partition::from_key(&entry.item_key) != Some(Partition::PullRequest) {
            return Some(Duration::ZERO);
        }
        let delay = Duration::from_secs(self.sync_count / MAX_SYNCS_PER_SECOND);
        self.sync_count += 1;
        (delay.is_zero() || delay < self.interval).then_some(delay)
    }
}

enum TickOutcome {
    Finished,
    /// A restore is in progress, or messages that failed during an outage remain to be redriven.
    Recovering,
}

pub struct Ticker {
    db: Db,
    queue: QueueSender,
    dead_letters: Arc<DeadLetterService>,
    interval: Duration,
    sent_entries: Mutex<SentEntryCache>,
    /// Whether this process's previous tick failed or ended with [`TickOutcome::Recovering`].
    is_recovering: AtomicBool,
}

impl Ticker {
    pub(crate) fn new(db: Db, queue: QueueSender, dead_letters: Arc<DeadLetterService>, interval: Duration) -> Self {
        Self {
            db,
            queue,
            dead_letters,
            interval,
            sent_entries: Mutex::default(),
            is_recovering: AtomicBool::new(false),
        }
    }

    /// For the local server, whose restart can be too short for the tick to detect.
    pub async fn record_startup(&self) -> Result<()> {
        self.db
            .transact(async |txn| {
                let uptime = Uptime::from_startup(txn.get(keys::uptime_key()).await?, txn.now);
                txn.put(&uptime);
                Ok(())
            })
            .await
    }

    /// Safe to run concurrently, late, or after any number of missed ticks.
    pub async fn tick(&self) -> Result<()> {
        let outcome = self.run_tick().await;
        self.is_recovering.store(!matches!(outcome, Ok(TickOutcome::Finished)), Ordering::Relaxed);
        outcome.map(drop)
    }

    async fn run_tick(&self) -> Result<TickOutcome> {
        if self.db.is_restoring().await? {
            return Ok(TickOutcome::Recovering);
        }
        let uptime = self.record_tick().await?;
        let (sent, outcome) = tokio::join!(self.send_due_messages(), self.drain_dead_letter_queues(uptime));
        sent.and(outcome)
    }

    async fn record_tick(&self) -> Result<Uptime> {
        let mut txn = self.db.begin();
        let stored: Option<Uptime> = txn.get(keys::uptime_key()).await?;
        if let Some(step) = stored.and_then(|stored| stored.get_backward_step(txn.now)) {
            let step_seconds = step.as_secs();
            tracing::warn!(step_seconds, "the clock has stepped back; correcting stored times");
            txn.add_effect(EffectKind::CorrectTimes { step_seconds, after: None }, Duration::ZERO);
        }
        let mut uptime = load_uptime(&mut txn, self.interval).await?;
        if self.is_recovering.load(Ordering::Relaxed) {
            uptime.record_recovery(txn.now);
        }
        txn.put(&uptime);
        if txn.try_commit().await? == CommitOutcome::Conflict {
            tracing::debug!("a concurrent tick has already stored the uptime");
        }
        Ok(uptime)
    }

    async fn drain_dead_letter_queues(&self, uptime: Uptime) -> Result<TickOutcome> {
        if !uptime.should_redrive(self.db.now()) {
            self.dead_letters.collect_dead_letters().await?;
            return Ok(TickOutcome::Finished);
        }
        let has_more = self.dead_letters.redrive_dead_messages().await?;
        Ok(if has_more { TickOutcome::Recovering } else { TickOutcome::Finished })
    }

    async fn send_due_messages(&self) -> Result<()> {
        let horizon = self.db.now() + self.interval;
        let mut after = None;
        let mut pacer = SyncPacer { interval: self.interval, sync_count: 0 };
        for page_size in std::iter::once(FIRST_PAGE_SIZE).chain([PAGE_SIZE; MAX_PAGES]) {
            let range = Range { after, ..Range::new(keys::DUE_PARTITION, page_size) };
            let page = self.db.store().index_range(Index::Wake, range).await?;
            let due_entries: Vec<_> = page.iter().take_while(|entry| keys::parse_due_time(entry) <= horizon).collect();
            let mut messages = Vec::new();
            let mut builds = Vec::new();
            for entry in &due_entries {
                builds.extend(
                    pacer.admit_entry(entry).map(|min_delay| self.build_due_message(entry, horizon, min_delay)),
                );
            }
            for result in join_all(builds).await {
                match result {
                    Ok(message) => messages.extend(message),
                    // One corrupt item must not block the other due items.
                    Err(error) => tracing::warn!(%error, "skipped a due item"),
                }
            }
            self.queue.send_grouped(messages).await?;
            if due_entries.len() < page_size {
                break;
            }
            after = page.last().map(|entry| entry.sort.clone());
        }
        Ok(())
    }

    async fn build_due_message(
        &self,
        entry: &IndexEntry,
        horizon: Time,
        min_delay: Duration,
    ) -> Result<Option<RoutedMessage>> {
        let now = self.db.now();
        let id = &entry.item_key.sort;
        let work_message = match Partition::from_key(&entry.item_key) {
            Some(Partition::Effect) => return self.resend_effect(id, horizon).await,
            _ if !lock(&self.sent_entries).insert_if_new(&entry.sort, now) => return Ok(None),
            Some(Partition::Timer) => WorkMessage::Timer(id.clone()),
            Some(Partition::PollState) => WorkMessage::Poll(id.clone()),
            Some(Partition::PullRequest) => WorkMessage::PullRequest(id.parse().map_err(anyhow::Error::from)?),
            Some(Partition::Run) => WorkMessage::Run(id.parse().map_err(anyhow::Error::from)?),
            _ => WorkMessage::Job(id.parse().map_err(anyhow::Error::from)?),
        };
        let delay = keys::parse_due_time(entry).since(now).max(min_delay);
        let message = OutgoingMessage { body: message::encode(&work_message), group: None, delay };
        Ok(Some(RoutedMessage { queue: Queue::Work, message }))
    }

    async fn resend_effect(&self, id: &str, horizon: Time) -> Result<Option<RoutedMessage>> {
        let mut txn = self.db.begin();
        let Some(mut effect) = txn.get::<Effect>(keys::effect_key(id)).await? else { return Ok(None) };
        let message = effect.resend(txn.now, horizon);
        txn.put(&effect);
        Ok(match txn.try_commit().await? {
            CommitOutcome::Committed => message,
            // A worker or a concurrent tick has handled the effect.
            CommitOutcome::Conflict => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overdue_syncs_are_spread_over_the_interval_and_delay_nothing_else() {
        let build_entry =
            |partition: Partition| IndexEntry { sort: String::new(), item_key: crate::ports::Key::new(partition, "1") };
        let mut pacer = SyncPacer { interval: Duration::from_secs(2), sync_count: 0 };
        let delays = (0..100).filter_map(|_| pacer.admit_entry(&build_entry(Partition::PullRequest)));
        assert_eq!(Vec::from_iter(delays.map(|delay| delay.as_secs())), [[0; 8], [1; 8]].concat());
        assert_eq!(pacer.admit_entry(&build_entry(Partition::Job)), Some(Duration::ZERO));
    }

    #[test]
    fn sent_entry_is_suppressed_until_the_ttl_or_a_clock_step() {
        let start = Time::default() + 10 * SENT_ENTRY_TTL;
        let mut cache = SentEntryCache::default();
        assert!(cache.insert_if_new("a", start));
        assert!(!cache.insert_if_new("a", start + SENT_ENTRY_TTL / 2));
        assert!(cache.insert_if_new("a", start + SENT_ENTRY_TTL));
        assert!(cache.insert_if_new("a", start));
    }
}
