//! The matcher: turns a batch of deliveries into claims, jobs, tasks and rule log records.
//!
//! Each ticket's events are committed in their own transactions. The tickets of a batch share one read of their claims
//! and one update each of the daily cap counter and the job id counter. Both counters are updated outside the commits,
//! so that starts never conflict with each other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::anyhow;
use beckon_domain::config::Config;
use beckon_domain::delivery::outcome::LogEntry;
use beckon_domain::delivery::{Claim, Delivery, DeliveryState};
use beckon_domain::matching::may_match_any_rule;
use futures::future::join_all;

use super::apply_decisions::RecordedDelivery;
use super::evaluation::is_first_evaluation;
use super::last_event::LastEventThrottle;
use super::ticket_batch::{CommitAttempt, MessageFailure, PendingDelivery, TicketBatch};
use super::{BatchSequencer, daily_cap};
use crate::deliveries::{DeliveryStore, claims};
use crate::ingress::backpressure;
use crate::ingress::backpressure::BacklogUpdate;
use crate::ingress::events_queue::decode_delivery;
use crate::ports::{IncomingMessage, Item};
use crate::stats::{DailyStatsService, RuleStatsService};
use crate::storage::{Db, IdSeries, back_off_after_conflict, decode};
use crate::{Result, telemetry};

/// The number of consecutive write conflicts after which a ticket's messages are left on the queue for a retry.
const MAX_CONFLICTS: u32 = 6;

/// What a batch accumulates until its transactions have committed.
#[derive(Default)]
struct BatchOutput {
    /// One for each message.
    results: Vec<Result<()>>,
    /// Records that no guarantee depends on. They are written together, outside any transaction.
    items: Vec<Item>,
    log_entries: Vec<LogEntry>,
    /// By endpoint connection name.
    backlog_updates: HashMap<String, BacklogUpdate>,
    /// Excludes the deliveries that return from a lookup or are re-evaluated.
    new_event_count: u64,
}

impl BatchOutput {
    fn add_committed(&mut self, recorded: RecordedDelivery, config_version: u64) {
        telemetry::log_evaluated(&recorded.delivery);
        let Delivery { source, connection, .. } = recorded.delivery;
        if source.is_endpoint() && recorded.log_entries.iter().any(|entry| entry.detail.reason.is_held()) {
            self.backlog_updates.entry(connection).or_default().held_config_version = Some(config_version);
        }
        self.items.extend(recorded.items);
        self.log_entries.extend(recorded.log_entries);
    }

    fn fail_uncommitted(&mut self, ticket: TicketBatch) {
        let conflict_count = ticket.conflict_count;
        for PendingDelivery { index, delivery, .. } in ticket.pending {
            let error = anyhow!("delivery {}: commit failed after {conflict_count} write conflicts", delivery.id);
            self.results[index] = Err(error.into());
        }
    }
}

/// The deliveries of a batch that are not yet committed.
#[derive(Default)]
struct Uncommitted {
    tickets: Vec<TicketBatch>,
    /// Deliveries that no rule can match. Most events are of this kind, and they write no claim.
    unmatched: Vec<PendingDelivery>,
}

pub struct Matcher {
    db: Db,
    deliveries: Arc<DeliveryStore>,
    rule_stats: Arc<RuleStatsService>,
    daily_stats: Arc<DailyStatsService>,
    last_events: LastEventThrottle,
}

impl Matcher {
    pub fn new(
        db: Db,
        deliveries: Arc<DeliveryStore>,
        rule_stats: Arc<RuleStatsService>,
        daily_stats: Arc<DailyStatsService>,
    ) -> Self {
        Self { db, deliveries, rule_stats, daily_stats, last_events: LastEventThrottle::default() }
    }

    /// Returns one result for each message. If the entire batch fails, every message can safely be processed again.
    pub async fn match_batch(
        &self,
        messages: &[IncomingMessage],
        mut sequencer: BatchSequencer,
    ) -> Result<Vec<Result<()>>> {
        let config = self.db.load_config().await?;
        let day = self.db.now().epoch_day();
        let mut output = BatchOutput::default();
        let deliveries = self.decode_messages(messages, &mut output).await;
        let uncommitted = classify_deliveries(&config, deliveries);

        sequencer.wait_for_predecessor().await;
        self.commit_in_rounds(&config, day, uncommitted, &mut output).await?;
        drop(sequencer);

        self.write_output(&config, output).await
    }

    /// Returns the deliveries that have an event.
    async fn decode_messages(&self, messages: &[IncomingMessage], output: &mut BatchOutput) -> Vec<PendingDelivery> {
        let mut pending = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            let delivery = match decode_delivery(&self.db, &self.deliveries, &message.body).await {
                Ok(delivery) => delivery,
                Err(error) => {
                    output.results.push(Err(error));
                    continue;
                }
            };
            output.results.push(Ok(()));
            output.items.extend(self.last_events.sample_delivery(&delivery).map(|record| self.db.encode(&record)));
            output.new_event_count += u64::from(is_first_evaluation(&delivery));
            if let Some(sequence_number) = delivery.sequence_number {
                let update = output.backlog_updates.entry(delivery.connection.clone()).or_default();
                update.max_sequence_number = update.max_sequence_number.max(sequence_number);
            }
            match delivery.event {
                Some(_) => pending.push(PendingDelivery::new(index, delivery)),
                None => output.items.push(self.encode_unevaluated_delivery(&delivery, delivery.state)),
            }
        }
        pending
    }

    /// Repeats until each ticket has committed, failed or exceeded [`MAX_CONFLICTS`].
    async fn commit_in_rounds(
        &self,
        config: &Arc<Config>,
        day: i64,
        mut uncommitted: Uncommitted,
        output: &mut BatchOutput,
    ) -> Result<()> {
        let mut spare_permits = 0;
        while !uncommitted.tickets.is_empty() || !uncommitted.unmatched.is_empty() {
            let mut attempts = self.plan_round(config, day, &mut uncommitted, output).await?;
            self.reserve_permits(config, day, &mut attempts, &mut spare_permits).await?;
            self.reserve_job_ids(&mut attempts).await?;
            commit_attempts(&mut attempts).await;
            for CommitAttempt { batch: ticket, committed, failures, .. } in attempts {
                for recorded in committed {
                    output.add_committed(recorded, config.version);
                }
                for MessageFailure { index, error } in failures {
                    output.results[index] = Err(error);
                }
                if !ticket.pending.is_empty() && ticket.conflict_count <= MAX_CONFLICTS {
                    uncommitted.tickets.push(ticket);
                } else {
                    spare_permits += ticket.permits;
                    output.fail_uncommitted(ticket);
                }
            }
            let max_conflict_count = uncommitted.tickets.iter().map(|ticket| ticket.conflict_count).max();
            back_off_after_conflict(max_conflict_count.unwrap_or(0)).await;
        }
        if spare_permits > 0 {
            daily_cap::release_daily_permits(&self.db, day, spare_permits).await?;
        }
        Ok(())
    }

    /// Reads the claims of all uncommitted deliveries in one batch and returns this round's attempts. The tickets that
    /// must wait for the next round stay in `uncommitted`.
    async fn plan_round<'a>(
        &'a self,
        config: &'a Arc<Config>,
        day: i64,
        uncommitted: &mut Uncommitted,
        output: &mut BatchOutput,
    ) -> Result<Vec<CommitAttempt<'a>>> {
        let Uncommitted { tickets, unmatched } = std::mem::take(uncommitted);
        let keys_by_ticket: Vec<_> = tickets.iter().map(|ticket| ticket.list_keys(config)).collect();
        let mut all_keys: Vec<_> = unmatched.iter().map(|pending| claims::claim_key(pending.get_event())).collect();
        all_keys.extend(keys_by_ticket.iter().flatten().cloned());
        let mut items = self.db.store().get(all_keys).await?.into_iter();

        // A redelivered message may have matched under an earlier configuration. Its record is then built from its
        // claim.
        let mut redelivered = Vec::new();
        for (pending, item) in unmatched.into_iter().zip(&mut items) {
            match item.as_ref().map(decode::<Claim>).transpose()? {
                Some(claim) if claim.extra_page_count > 0 || claim.list_outcomes(&pending.delivery.id).count() > 0 => {
                    redelivered.push(pending)
                }
                _ => output.items.push(self.encode_unevaluated_delivery(&pending.delivery, DeliveryState::Unmatched)),
            }
        }
        uncommitted.tickets = group_by_ticket(redelivered);

        let mut attempts = Vec::new();
        let mut contended_keys = HashSet::new();
        for (ticket, ticket_keys) in tickets.into_iter().zip(keys_by_ticket) {
            let mut txn = self.db.begin().with_config(config);
            for (key, item) in ticket_keys.into_iter().zip(&mut items) {
                txn.cache_read(key, item);
            }
            let mut attempt = CommitAttempt::plan(txn, config, day, ticket).await?;
            if attempt.contended_keys.iter().any(|key| contended_keys.contains(key)) {
                uncommitted.tickets.push(attempt.batch);
            } else {
                contended_keys.extend(attempt.contended_keys.drain(..));
                attempts.push(attempt);
            }
        }
        Ok(attempts)
    }

    /// Distributes daily cap permits to `attempts`, using `spare_permits` before it acquires more.
    async fn reserve_permits(
        &self,
        config: &Config,
        day: i64,
        attempts: &mut [CommitAttempt<'_>],
        spare_permits: &mut u64,
    ) -> Result<()> {
        let total_shortfall = attempts.iter().map(CommitAttempt::count_missing_permits).sum::<u64>();
        let requested = total_shortfall.saturating_sub(*spare_permits);
        *spare_permits += daily_cap::acquire_daily_permits(&self.db, day, requested, config.settings.daily_cap).await?;
        for attempt in attempts {
            let shortfall = attempt.count_missing_permits();
            let granted = shortfall.min(*spare_permits);
            *spare_permits -= granted;
            attempt.batch.permits += granted;
            attempt.is_cap_reached = granted < shortfall;
        }
        Ok(())
    }

    /// Allocates the job ids of all attempts with one counter update.
    async fn reserve_job_ids(&self, attempts: &mut [CommitAttempt<'_>]) -> Result<()> {
        let total_count = attempts.iter().map(CommitAttempt::count_permitted_jobs).sum();
        let mut next_id = self.db.allocate_ids(IdSeries::Job, total_count).await?;
        for attempt in attempts {
            let job_count = attempt.count_permitted_jobs();
            attempt.txn.reserve_ids(IdSeries::Job, next_id, job_count);
            next_id += job_count;
        }
        Ok(())
    }

    /// Writes the best-effort records, the statistics and the endpoint backlogs. Returns the messages' results.
    async fn write_output(&self, config: &Config, output: BatchOutput) -> Result<Vec<Result<()>>> {
        let BatchOutput { results, mut items, log_entries, backlog_updates, new_event_count } = output;
        // A queue can deliver the same message twice in one batch.
        let mut seen_keys = HashSet::new();
        items.retain(|item| seen_keys.insert(item.key.clone()));
        let (put_result, (), ()) = tokio::join!(
            self.db.store().put_all(items),
            self.rule_stats.record_log_entries(config, &log_entries),
            self.daily_stats.update_daily_stats(|stats| {
                stats.events += new_event_count;
                stats.add_entries(&log_entries);
            }),
        );
        put_result?;
        for (connection, update) in backlog_updates {
            backpressure::refresh_backlog(&self.db, &connection, Some(update)).await?;
        }
        Ok(results)
    }

    /// Encodes and logs a delivery for which no rule is evaluated.
    fn encode_unevaluated_delivery(&self, delivery: &Delivery, state: DeliveryState) -> Item {
        let record = delivery.to_stored_record(state);
        telemetry::log_evaluated(&record);
        self.db.encode(&record)
    }
}

/// Sorts `deliveries` by event time, and separates those that no rule can match.
fn classify_deliveries(config: &Config, mut deliveries: Vec<PendingDelivery>) -> Uncommitted {
    deliveries.sort_by_key(|pending| (pending.get_event().at, pending.delivery.received_at));
    let (relevant, unmatched) = deliveries.into_iter().partition(|pending| {
        let event = pending.get_event();
        pending.delivery.reevaluation.is_some()
            || event.affects_active_work()
            || event.is_about_code()
            || may_match_any_rule(config, &pending.delivery, event)
    });
    Uncommitted { tickets: group_by_ticket(relevant), unmatched }
}

/// Keeps the order of each ticket's events, and orders the tickets by their first event.
fn group_by_ticket(deliveries: Vec<PendingDelivery>) -> Vec<TicketBatch> {
    let mut tickets = Vec::<TicketBatch>::new();
    let mut index_by_subject = HashMap::new();
    for pending in deliveries {
        let index = *index_by_subject.entry(pending.get_event().get_subject()).or_insert(tickets.len());
        if index == tickets.len() {
            tickets.push(TicketBatch::default());
        }
        tickets[index].pending.push_back(pending);
    }
    tickets
}

/// First attempts run concurrently. Retries run sequentially, since they probably conflicted with each other.
async fn commit_attempts(attempts: &mut [CommitAttempt<'_>]) {
    let (retries, first_attempts): (Vec<_>, Vec<_>) =
        attempts.iter_mut().partition(|attempt| attempt.batch.conflict_count > 0);
    join_all(first_attempts.into_iter().map(CommitAttempt::commit)).await;
    for attempt in retries {
        attempt.commit().await;
    }
}
