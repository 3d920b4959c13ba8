//! Committing a batch's events for one ticket, in order and in as few transactions as the store's limits allow.
//!
//! Consecutive events share a transaction until it is full, so a burst on one ticket costs few commits. An event that
//! exceeds a transaction by itself commits its rules in several, each conditional on the claim that the last one wrote.

use std::collections::VecDeque;

use anyhow::anyhow;
use beckon_domain::config::Config;
use beckon_domain::delivery::daily_starts::get_max_uncommitted_starts;
use beckon_domain::delivery::outcome::Reason;
use beckon_domain::delivery::{Claim, Delivery};
use beckon_domain::event::Event;
use beckon_domain::matching::{
    MatchDecision, RuleDecision, StartAction, apply_daily_cap, count_starts, evaluate_rules,
};

use super::apply_decisions::{ChunkPosition, DecisionRecorder, RecordedDelivery};
use super::{daily_cap, evaluation};
use crate::execution::active_work;
use crate::ports::Key;
use crate::storage::{CommitOutcome, Txn};
use crate::{Error, Result};

/// One message with an event.
pub struct PendingDelivery {
    /// Its index in the matcher's batch.
    pub index: usize,
    pub delivery: Box<Delivery>,
    /// Whether it had a daily cap permit in an attempt that ended in a write conflict.
    had_permit: bool,
}

impl PendingDelivery {
    pub fn new(index: usize, delivery: Delivery) -> Self {
        Self { index, delivery: delivery.into(), had_permit: false }
    }

    pub fn get_event(&self) -> &Event {
        self.delivery.event.as_ref().expect("only a delivery with an event is evaluated")
    }
}

/// The uncommitted events of one [`Event::get_subject`], oldest first.
#[derive(Default)]
pub struct TicketBatch {
    pub pending: VecDeque<PendingDelivery>,
    /// Daily cap permits that are acquired and unused. They are kept across write conflicts.
    pub permits: u64,
    /// The number of write conflicts since the last successful commit.
    pub conflict_count: u32,
}

impl TicketBatch {
    /// The distinct keys that evaluating its events usually reads.
    pub fn list_keys(&self, config: &Config) -> Vec<Key> {
        let events = self.pending.iter().map(PendingDelivery::get_event);
        let mut item_keys: Vec<_> = events.flat_map(|event| evaluation::list_keys(config, event)).collect();
        item_keys.sort_unstable();
        item_keys.dedup();
        item_keys
    }
}

pub struct MessageFailure {
    /// The message's index in the matcher's batch.
    pub index: usize,
    pub error: Error,
}

#[derive(Clone, Copy)]
enum AfterCommit {
    /// More changes will be staged, conditional on the versions that this commit writes.
    Continue,
    Finish,
}

/// One event's claim, and each rule's decision.
struct Evaluation {
    claim: Option<Claim>,
    decisions: Vec<RuleDecision>,
}

enum Staging {
    Staged,
    /// The event needs a transaction of its own.
    Full,
    Conflict,
}

/// One attempt to commit a [`TicketBatch`].
pub struct CommitAttempt<'a> {
    pub batch: TicketBatch,
    pub txn: Txn<'a>,
    /// The number of job ids that each expected start needs.
    expected_job_counts: Vec<u64>,
    /// The keys of items shared with other tickets that this attempt is expected to write.
    pub contended_keys: Vec<Key>,
    /// Whether the daily cap has refused this attempt a permit.
    pub is_cap_reached: bool,
    /// The deliveries that this attempt has committed.
    pub committed: Vec<RecordedDelivery>,
    pub failures: Vec<MessageFailure>,
    config: &'a Config,
    /// The UTC day that its permits are for.
    day: i64,
    first_evaluation: Option<Evaluation>,
    staged_deliveries: Vec<PendingDelivery>,
    staged_writes: Vec<RecordedDelivery>,
}

impl<'a> CommitAttempt<'a> {
    /// Evaluates the events against the stored state, to predict the permits and job ids that they need.
    pub async fn plan(mut txn: Txn<'a>, config: &'a Config, day: i64, batch: TicketBatch) -> Result<Self> {
        let mut first_evaluation = None;
        let mut expected_job_counts = Vec::new();
        let mut contended_keys = Vec::new();
        let max_starts = get_max_uncommitted_starts(config.settings.daily_cap);
        for (position, pending) in batch.pending.iter().enumerate() {
            let event = pending.get_event();
            let is_original = |earlier: &PendingDelivery| {
                earlier.get_event().key == event.key && earlier.delivery.is_copy_of(&pending.delivery)
            };
            if batch.pending.range(..position).any(is_original) {
                continue;
            }
            let evaluation = evaluate(&mut txn, config, pending).await?;
            for RuleDecision { rule, decision } in
                evaluation.decisions.iter().filter(|entry| entry.decision.counts_toward_daily_cap())
            {
                let is_at_limit = position > 0 && expected_job_counts.len() as u64 >= max_starts;
                expected_job_counts.extend(match decision {
                    _ if is_at_limit => None,
                    MatchDecision::Start(StartAction::Jobs(draft)) => Some(draft.job_count()),
                    // A later event usually finds the task or the run of an earlier one.
                    MatchDecision::Start(StartAction::Playbook(_)) if position > 0 => None,
                    _ => Some(0),
                });
                if evaluation::is_limited(decision) {
                    contended_keys.extend(active_work::list_contended_keys(config, rule));
                }
            }
            first_evaluation.get_or_insert(evaluation);
        }
        if let Some(pending) = batch.pending.front().filter(|_| !expected_job_counts.is_empty()) {
            let remaining = daily_cap::get_remaining_ticket_starts(&mut txn, config, pending.get_event()).await?;
            expected_job_counts.truncate(usize::try_from(remaining).unwrap_or(usize::MAX));
        }
        Ok(Self {
            batch,
            txn,
            expected_job_counts,
            contended_keys,
            is_cap_reached: false,
            committed: Vec::new(),
            failures: Vec::new(),
            config,
            day,
            first_evaluation,
            staged_deliveries: Vec::new(),
            staged_writes: Vec::new(),
        })
    }

    /// How many more daily cap permits its expected starts need.
    pub fn count_missing_permits(&self) -> u64 {
        (self.expected_job_counts.len() as u64).saturating_sub(self.batch.permits)
    }

    /// How many job ids the expected starts that have a permit need.
    pub fn count_permitted_jobs(&self) -> u64 {
        self.expected_job_counts.iter().take(self.batch.permits as usize).sum()
    }

    /// Stops at a conflict or an error. The events that it has neither committed nor failed stay in the batch.
    pub async fn commit(&mut self) {
        while let Some(mut pending) = self.batch.pending.pop_front() {
            // Two evaluations of one delivery can append records with the same key.
            let is_repeated = self.staged_deliveries.iter().any(|staged| staged.delivery.id == pending.delivery.id);
            let is_at_limit = self.count_staged_starts() >= get_max_uncommitted_starts(self.config.settings.daily_cap);
            let staging =
                if is_repeated || is_at_limit { Ok(Staging::Full) } else { self.stage_event(&mut pending).await };
            let has_staged_events = !self.staged_deliveries.is_empty();
            match staging {
                Ok(Staging::Staged) => self.staged_deliveries.push(pending),
                Ok(Staging::Conflict) => return self.batch.pending.push_front(pending),
                Err(error) if !has_staged_events => {
                    return self.failures.push(MessageFailure { index: pending.index, error });
                }
                // An event that failed is tried again alone, so that it cannot fail the events before it.
                Ok(Staging::Full) | Err(_) => {
                    self.batch.pending.push_front(pending);
                    if !self.commit_staged_events().await {
                        return;
                    }
                }
            }
        }
        self.commit_staged_events().await;
    }

    /// Returns whether the transaction can continue.
    async fn commit_staged_events(&mut self) -> bool {
        let after_commit = if self.batch.pending.is_empty() { AfterCommit::Finish } else { AfterCommit::Continue };
        let result = self.commit_staged_writes(after_commit).await;
        let mut staged = std::mem::take(&mut self.staged_deliveries).into_iter();
        match result {
            Ok(CommitOutcome::Committed) => return true,
            Ok(CommitOutcome::Conflict) => staged.rev().for_each(|pending| self.batch.pending.push_front(pending)),
            Err(error) => {
                let first = staged.next();
                let copy_error = || Error::from(anyhow!("a commit shared with another event failed: {error}"));
                self.failures
                    .extend(staged.map(|pending| MessageFailure { index: pending.index, error: copy_error() }));
                self.failures.extend(first.map(|pending| MessageFailure { index: pending.index, error }));
            }
        }
        false
    }

    async fn commit_staged_writes(&mut self, after_commit: AfterCommit) -> Result<CommitOutcome> {
        let start_count = self.count_staged_starts();
        let staged_writes = std::mem::take(&mut self.staged_writes);
        let result = match after_commit {
            AfterCommit::Continue => self.txn.try_commit_and_continue().await,
            AfterCommit::Finish => self.txn.try_commit().await,
        };
        if matches!(result, Ok(CommitOutcome::Conflict)) {
            self.batch.conflict_count += 1;
            return result;
        }
        // After an error the commit may have happened, so its permits count as used.
        self.batch.permits = self.batch.permits.saturating_sub(start_count);
        if result.is_ok() {
            self.batch.conflict_count = 0;
            self.committed.extend(staged_writes);
        }
        result
    }

    fn count_staged_starts(&self) -> u64 {
        self.staged_writes.iter().map(|recorded| recorded.start_count).sum()
    }

    /// Stages the event's changes. If they exceed one transaction, it commits all but the last chunk of its rules.
    async fn stage_event(&mut self, pending: &mut PendingDelivery) -> Result<Staging> {
        let Evaluation { claim, mut decisions } = match self.first_evaluation.take() {
            Some(evaluation) => evaluation,
            None => evaluate(&mut self.txn, self.config, pending).await?,
        };
        evaluation::apply_ticket_cap(&mut self.txn, self.config, pending.get_event(), &mut decisions, 0).await?;
        pending.had_permit |= self.apply_daily_cap(&mut decisions).await? > 0;

        let is_shared = !self.staged_deliveries.is_empty();
        let mut recorder = DecisionRecorder::new(&pending.delivery, pending.get_event(), claim);
        let mut remaining = &decisions[..];
        let mut chunk_size = decisions.len();
        // The first chunk can be empty, since it also has the changes that do not depend on any rule.
        let mut min_chunk_size = 0;
        loop {
            let (chunk, rest) = remaining.split_at(chunk_size.max(min_chunk_size).min(remaining.len()));
            let position = if rest.is_empty() { ChunkPosition::Last } else { ChunkPosition::Intermediate };
            let savepoint = self.txn.create_savepoint();
            let mut next_recorder = recorder.clone();
            let recorded = match next_recorder.record(&mut self.txn, chunk, position).await {
                Ok(recorded) => recorded,
                Err(error) => {
                    self.txn.roll_back(savepoint);
                    return Err(error);
                }
            };
            if is_shared && !self.txn.fits_without_blob() {
                self.txn.roll_back(savepoint);
                return Ok(Staging::Full);
            }
            if chunk.len() > min_chunk_size && !self.txn.fits_in_commit() {
                self.txn.roll_back(savepoint);
                chunk_size = chunk.len() / 2;
                continue;
            }
            self.staged_writes.push(recorded);
            if rest.is_empty() {
                return Ok(Staging::Staged);
            }
            if self.commit_staged_writes(AfterCommit::Continue).await? == CommitOutcome::Conflict {
                return Ok(Staging::Conflict);
            }
            recorder = next_recorder;
            remaining = rest;
            min_chunk_size = 1;
        }
    }

    /// Acquires any permits that [`CommitAttempt::plan`] did not predict. Returns how many of the starts have one.
    async fn apply_daily_cap(&mut self, decisions: &mut [RuleDecision]) -> Result<u64> {
        let cap = self.config.settings.daily_cap;
        let staged_count = self.count_staged_starts();
        let shortfall = (staged_count + count_starts(decisions)).saturating_sub(self.batch.permits);
        if shortfall > 0 && !self.is_cap_reached {
            let granted = daily_cap::acquire_daily_permits(self.txn.db(), self.day, shortfall, cap).await?;
            self.batch.permits += granted;
            self.is_cap_reached = granted < shortfall;
        }
        Ok(apply_daily_cap(decisions, self.batch.permits.saturating_sub(staged_count), cap))
    }
}

async fn evaluate(txn: &mut Txn<'_>, config: &Config, pending: &PendingDelivery) -> Result<Evaluation> {
    let delivery = &*pending.delivery;
    let event = pending.get_event();
    let mut claim = evaluation::read_claim_for_delivery(txn, delivery, event).await?;
    // Two copies of an event can race for the last permit, and the one without it can commit first. The copy with the
    // permit overrides that outcome.
    if let Some(claim) = claim.as_mut().filter(|_| pending.had_permit && delivery.reevaluation.is_none()) {
        claim.outcomes.retain(|recorded| recorded.outcome.reason != Reason::DailyCap);
    }
    let decisions = evaluation::evaluate_rules(txn, config, delivery, event, claim.as_ref(), evaluate_rules).await?;
    Ok(Evaluation { claim, decisions })
}
