//! Each rule's execution counts and cost.
//!
//! All of a rule's work shares one statistics item. It is updated after the work's own commit, so that a write conflict
//! on it delays no work.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::rules::RuleStatus;
use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::outcome::LogEntry;
use beckon_domain::origin::JobOrigin;
use beckon_domain::request::AllowedActionSummary;
use beckon_domain::rule::schedule::RuleSchedule;
use beckon_domain::rule::stats::{ExecutionStatus, LastExecution, RuleStats};
use beckon_domain::util::text;
use futures::future::join_all;
use tokio::sync::{Mutex, MutexGuard};

use crate::Result;
use crate::outbox::EffectKind;
use crate::storage::records::RuleStatsRecord;
use crate::storage::{Db, Record, Txn, decode};

const LOCK_STRIPE_COUNT: usize = 32;

pub async fn update_rule_stats<R>(
    txn: &mut Txn<'_>,
    rule: &Saved<Rule>,
    update: impl FnOnce(&mut RuleStats) -> R,
) -> Result<R> {
    let empty = RuleStatsRecord::new(rule);
    let mut record = txn.get(empty.key()).await?.unwrap_or(empty);
    let value = update(&mut record.stats);
    txn.put(&record);
    Ok(value)
}

/// Adds an effect that counts a finished run, or a finished job that is not part of a run. Work with a `created_at`
/// before the rule's belongs to a deleted rule of the same name, and is not counted.
pub async fn enqueue_execution_result(
    txn: &mut Txn<'_>,
    origin: &JobOrigin,
    created_at: Time,
    state: ExecutionStatus,
    message: &str,
) -> Result<()> {
    let config = txn.load_config().await?;
    if let Some(rule) = origin.rule.as_ref().and_then(|name| config.rules.get(name))
        && rule.created_at <= created_at
    {
        let execution = LastExecution { at: txn.now, state, message: text::to_single_line(message, 300) };
        txn.add_effect(EffectKind::RecordExecution { rule: rule.name.clone(), execution }, Duration::ZERO);
    }
    Ok(())
}

/// Counts `execution`, and raises an alert if the rule has reached its threshold of consecutive failures.
pub async fn record_execution(txn: &mut Txn<'_>, rule_name: &str, execution: &LastExecution) -> Result<()> {
    let config = txn.load_config().await?;
    let Some(rule) = config.rules.get(rule_name) else { return Ok(()) };
    let threshold = rule.spec.get_failure_threshold();
    if let Some(alert) =
        update_rule_stats(txn, rule, |stats| stats.record_completion(execution.clone(), threshold)).await?
    {
        txn.add_effect(EffectKind::for_rule_alert(rule_name, alert), Duration::ZERO);
    }
    Ok(())
}

/// Adds `cost`, and raises an alert if the rule's budget requires one.
pub async fn record_cost(txn: &mut Txn<'_>, rule_name: &str, cost: f64, charged_at: Time) -> Result<()> {
    let config = txn.load_config().await?;
    let Some(rule) = config.rules.get(rule_name) else { return Ok(()) };
    let now = txn.now;
    let update = |stats: &mut RuleStats| {
        stats.record_cost(cost, charged_at, now);
        stats.check_budget(&config.get_rule_budget(Some(rule_name)), now)
    };
    if let Some(alert) = update_rule_stats(txn, rule, update).await? {
        txn.add_effect(EffectKind::for_rule_alert(rule_name, alert), Duration::ZERO);
    }
    Ok(())
}

pub struct RuleStatsService {
    db: Db,
    hasher: RandomState,
    lock_stripes: [Mutex<()>; LOCK_STRIPE_COUNT],
}

impl RuleStatsService {
    pub(crate) fn new(db: Db) -> Self {
        Self { db, hasher: RandomState::new(), lock_stripes: Default::default() }
    }

    /// Serialises this process's updates of one rule's statistics, so that they do not conflict with each other.
    pub(crate) async fn lock_rule(&self, rule_name: &str) -> MutexGuard<'_, ()> {
        self.lock_stripes[self.hasher.hash_one(rule_name) as usize % LOCK_STRIPE_COUNT].lock().await
    }

    /// Counts `entries`, with one write per rule. A failure is only logged, so that it does not fail the events.
    pub(crate) async fn record_log_entries(&self, config: &Config, entries: &[LogEntry]) {
        let mut entries_by_rule = HashMap::<&str, Vec<&LogEntry>>::new();
        for entry in entries {
            entries_by_rule.entry(&entry.detail.rule).or_default().push(entry);
        }
        let mut writes = Vec::new();
        for (rule_name, entries) in &entries_by_rule {
            writes.extend(config.rules.get(*rule_name).map(|rule| self.record_rule_entries(rule, entries)));
        }
        join_all(writes).await;
    }

    async fn record_rule_entries(&self, rule: &Saved<Rule>, entries: &[&LogEntry]) {
        let _guard = self.lock_rule(&rule.name).await;
        let update = |stats: &mut RuleStats| entries.iter().for_each(|entry| stats.record_log_entry(entry));
        if let Err(error) = self.db.transact(async |txn| update_rule_stats(txn, rule, update).await).await {
            tracing::warn!(rule = rule.name, %error, "could not write the rule's statistics");
        }
    }

    pub async fn get_rule_statuses(&self, config: &Config, rules: &[Arc<Saved<Rule>>]) -> Result<Vec<RuleStatus>> {
        let keys = rules.iter().map(|rule| RuleStatsRecord::new(rule).key()).collect();
        let items = self.db.store().get(keys).await?;
        let now = self.db.now();
        let mut statuses = Vec::new();
        for (rule, item) in rules.iter().zip(items) {
            let record = item.as_ref().map(decode::<RuleStatsRecord>).transpose()?;
            let stats = record.map(|record| record.stats).unwrap_or_default();
            let paused = config.get_rule_pause(&rule.name);
            statuses.push(RuleStatus {
                next_run: RuleSchedule::from_rule(&rule.spec).find_next_time(now).filter(|_| paused.is_none()),
                paused,
                cost: stats.get_cost(now),
                last: stats.last,
                counts: stats.counts,
                consecutive_failures: stats.consecutive_failures,
                budget: config.get_rule_budget(Some(&rule.name)),
                last_alert: stats.last_alert,
                allowed_actions: AllowedActionSummary::from_rule(config, &rule.spec),
            });
        }
        Ok(statuses)
    }
}
