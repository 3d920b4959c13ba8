//! Daily totals for the dashboard. Each process writes its own item, so updates never conflict.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use beckon_domain::Time;
use beckon_domain::delivery::outcome::LogEntry;

use crate::Result;
use crate::storage::records::{DAILY_STATS_DAY_COUNT, DailyStats, ProcessDailyStats};
use crate::storage::{Db, Partition, decode};
use crate::util::lock;

impl DailyStats {
    pub(crate) fn add_entries(&mut self, entries: &[LogEntry]) {
        for reason in entries.iter().map(|entry| entry.detail.reason) {
            self.started += u64::from(reason.is_new_work());
            if !reason.is_started() {
                *self.skipped.entry(reason).or_default() += 1;
            }
        }
    }

    fn merge(&mut self, other: Self) {
        self.events += other.events;
        self.started += other.started;
        self.cost += other.cost;
        for (reason, count) in other.skipped {
            *self.skipped.entry(reason).or_default() += count;
        }
    }
}

pub struct DailyStatsService {
    db: Db,
    current: Mutex<ProcessDailyStats>,
    /// Keeps the writes in order.
    write_lock: tokio::sync::Mutex<()>,
    is_dirty: AtomicBool,
}

impl DailyStatsService {
    pub(crate) fn new(db: Db) -> Self {
        Self { db, current: Mutex::default(), write_lock: Default::default(), is_dirty: AtomicBool::new(false) }
    }

    /// A failed write is only logged, because the next write includes this update.
    pub(crate) async fn update_daily_stats(&self, update: impl FnOnce(&mut DailyStats)) {
        let day = self.db.now().epoch_day();
        {
            let mut current = lock(&self.current);
            if current.day != day {
                *current = ProcessDailyStats { day, process: self.db.new_id(), counts: DailyStats::default() };
            }
            update(&mut current.counts);
        }
        self.is_dirty.store(true, Ordering::SeqCst);
        let _guard = self.write_lock.lock().await;
        // One write covers every update that was made while waiting for the lock.
        if self.is_dirty.swap(false, Ordering::SeqCst) {
            let write = self.db.transact(async |txn| {
                txn.append(&*lock(&self.current));
                Ok(())
            });
            if let Err(error) = write.await {
                tracing::warn!(%error, "could not write the daily statistics");
            }
        }
    }

    /// The totals of the last 14 UTC dates, oldest first.
    pub async fn list_daily_stats(&self) -> Result<Vec<(String, DailyStats)>> {
        let today = self.db.now().epoch_day();
        let mut totals: BTreeMap<_, _> =
            (today + 1 - DAILY_STATS_DAY_COUNT..=today).map(|day| (day, DailyStats::default())).collect();
        for item in self.db.list_all_items(Partition::DailyStats, "").await? {
            let ProcessDailyStats { day, counts, .. } = decode(&item)?;
            if let Some(total) = totals.get_mut(&day) {
                total.merge(counts);
            }
        }
        let format_date = |day: i64| Time::from_millis(day * 86_400_000).to_string()[..10].to_owned();
        Ok(totals.into_iter().map(|(day, total)| (format_date(day), total)).collect())
    }
}
