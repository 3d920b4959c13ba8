//! Stages the rules' decisions for one event in a transaction: the claim, started work, holds and rule log records.

use std::time::Duration;

use beckon_domain::config::Config;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::held::HeldEvent;
use beckon_domain::delivery::outcome::{LogEntry, Outcome, Reason, StartedWork};
use beckon_domain::delivery::{Claim, Delivery, DeliveryState};
use beckon_domain::event::Event;
use beckon_domain::matching::{MatchDecision, RuleDecision, StartAction};
use beckon_domain::origin::JobOrigin;
use beckon_domain::providers::EventKind;
use beckon_domain::report::{ReportContext, Subject};
use beckon_domain::{Time, report};

use super::evaluation::is_first_evaluation;
use super::{daily_cap, debounce, pull_request_events};
use crate::Result;
use crate::deliveries::claims;
use crate::execution::active_work;
use crate::execution::active_work::ScheduleOverlap;
use crate::execution::agent_sessions::{acknowledge_session, apply_stop, report_match_result};
use crate::execution::job_transitions::start_jobs;
use crate::execution::pull_request_transitions::apply_code_event;
use crate::execution::task_transitions::submit_playbook;
use crate::execution::ticket_events::apply_ticket_event;
use crate::outbox::EffectKind;
use crate::ports::Item;
use crate::reporting::reports::enqueue_reports;
use crate::requests::conversations;
use crate::storage::records::RuleLogRecord;
use crate::storage::{Txn, keys};
use crate::telemetry::TraceContext;
use crate::tickets::state::record_own_write_event;

/// What remains to be written and logged after the transaction has committed.
pub struct RecordedDelivery {
    /// The delivery in its final state, without its event.
    pub delivery: Delivery,
    /// Records that no guarantee depends on.
    pub items: Vec<Item>,
    pub log_entries: Vec<LogEntry>,
    /// How many starts count against the daily cap.
    pub start_count: u64,
}

/// Whether more of an event's decisions follow in another commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChunkPosition {
    Intermediate,
    Last,
}

/// Records one evaluation of one event. It keeps its state between commits, for rules that do not all fit in one.
#[derive(Clone)]
pub struct DecisionRecorder<'a> {
    delivery: &'a Delivery,
    event: &'a Event,
    claim: Claim,
    /// Outcomes that another copy of the event can still change, so the claim omits them.
    unclaimed_outcomes: Vec<Outcome>,
    has_applied_event: bool,
    needs_lookup: bool,
    /// A rule has held or debounced the event.
    has_waiting_outcome: bool,
}

impl<'a> DecisionRecorder<'a> {
    pub fn new(delivery: &'a Delivery, event: &'a Event, claim: Option<Claim>) -> Self {
        let mut claim = claim.unwrap_or_else(|| Claim {
            subject: event.get_subject(),
            event: event.key.clone(),
            ..Claim::default()
        });
        if claim.outcomes.is_empty() {
            claim.first_received_at = delivery.received_at;
        }
        Self {
            delivery,
            event,
            claim,
            unclaimed_outcomes: Vec::new(),
            has_applied_event: false,
            needs_lookup: false,
            has_waiting_outcome: false,
        }
    }

    /// Stages `decisions` in `txn`.
    pub async fn record(
        &mut self,
        txn: &mut Txn<'_>,
        decisions: &[RuleDecision],
        position: ChunkPosition,
    ) -> Result<RecordedDelivery> {
        txn.trace_context = TraceContext::from_delivery(self.delivery);
        if !std::mem::replace(&mut self.has_applied_event, true) {
            self.apply_event(txn).await?;
        }
        let window_keys = decisions
            .iter()
            .filter(|entry| matches!(entry.decision, MatchDecision::Debounce(_)))
            .map(|entry| keys::debounce_window_key(&self.claim.subject, &entry.rule.name));
        txn.prefetch(window_keys.collect()).await?;

        let mut items = Vec::new();
        let mut log_entries = Vec::new();
        for RuleDecision { rule, decision } in decisions {
            match execute_decision(txn, rule, self.delivery, self.event, decision.clone()).await? {
                Some(outcome) => log_entries.push(self.record_outcome(txn, rule, outcome, &mut items)),
                None => self.needs_lookup = true,
            }
        }
        let start_count = log_entries.iter().filter(|entry| entry.detail.reason == Reason::Matched).count() as u64;
        let config = txn.load_config().await?;
        daily_cap::add_ticket_starts(txn, &config, self.event, &mut self.claim, start_count).await?;
        if !self.claim.outcomes.is_empty() {
            claims::write_claim(txn, &self.claim);
        }

        let record = self.build_delivery_record(position);
        // A lookup or a re-evaluation reads the event from this record, so it is committed with the effect or hold. A
        // re-evaluation commits it with the claim, so that an earlier version cannot overwrite a later one.
        if self.needs_lookup || self.has_waiting_outcome || self.delivery.reevaluation.is_some() {
            txn.put(&record);
        } else if position == ChunkPosition::Last {
            items.push(txn.db().encode(&record));
        }
        if position == ChunkPosition::Last {
            self.finish_evaluation(txn, &record);
        }
        Ok(RecordedDelivery { delivery: Delivery { event: None, ..record }, items, log_entries, start_count })
    }

    /// Stages the rule log record and any hold. An outcome that is not final is logged in `best_effort_items` instead.
    fn record_outcome(
        &mut self,
        txn: &mut Txn<'_>,
        rule: &Saved<Rule>,
        mut outcome: Outcome,
        best_effort_items: &mut Vec<Item>,
    ) -> LogEntry {
        if outcome.reason == Reason::Concurrency && self.delivery.is_replay() {
            outcome.reason = Reason::NoCapacity;
        }
        let entry = self.build_log_entry(rule, outcome.clone(), txn.now);
        let record = RuleLogRecord { log: keys::rule_log_partition(rule), entry };
        if outcome.reason.is_held() && !rule.spec.shadow {
            txn.append(&HeldEvent::new(self.delivery, self.event, &record.entry));
        }
        self.has_waiting_outcome |= outcome.reason.allows_reevaluation();
        if outcome.reason.is_final() {
            txn.append(&record);
            self.claim.add_outcome(self.delivery, outcome);
        } else {
            best_effort_items.push(txn.db().encode(&record));
            self.unclaimed_outcomes.push(outcome);
        }
        record.entry
    }

    /// Reports the result to the event's agent session, and schedules the lookup if a rule needs one.
    fn finish_evaluation(&self, txn: &mut Txn<'_>, record: &Delivery) {
        let has_started = self.claim.outcomes.iter().any(|recorded| recorded.outcome.reason.is_started());
        report_match_result(txn, record, self.event, has_started);
        if self.needs_lookup {
            let retry_at = self.delivery.lookup.as_ref().and_then(|lookup| lookup.retry_at);
            let lookup = EffectKind::Lookup {
                delivery: self.delivery.id.clone(),
                is_retry: retry_at.is_some(),
                reevaluation: self.delivery.reevaluation.clone(),
            };
            txn.add_effect(lookup, retry_at.map(|time| time.since(txn.now)).unwrap_or_default());
        }
    }

    /// A re-evaluation gets an entry of its own, dated `now`.
    fn build_log_entry(&self, rule: &Saved<Rule>, outcome: Outcome, now: Time) -> LogEntry {
        let Self { delivery, event, .. } = self;
        let (id, at) = match &delivery.reevaluation {
            Some(reevaluation) => (reevaluation.id.as_str(), now),
            None => (delivery.id.as_str(), delivery.received_at),
        };
        let replays = delivery.is_replay().then(|| delivery.id.clone());
        LogEntry { replays, ..LogEntry::new(id, at, rule, outcome, Some(event.kind), event.ticket.as_ref()) }
    }

    /// Makes the changes that do not depend on any rule.
    async fn apply_event(&mut self, txn: &mut Txn<'_>) -> Result<()> {
        let Self { delivery, event, .. } = *self;
        // A batch holds one of these futures for each ticket, so the large and rare branches are boxed.
        if event.kind == EventKind::Stop {
            self.needs_lookup = Box::pin(apply_stop(txn, delivery, event)).await?;
        } else if event.affects_active_work() && is_first_evaluation(delivery) {
            Box::pin(apply_ticket_event(txn, delivery, event)).await?;
            Box::pin(acknowledge_session(txn, delivery, event)).await?;
            if event.kind == EventKind::Signal {
                let effect = EffectKind::FetchSignaledChange {
                    connection: delivery.connection.clone(),
                    signal: Box::new(event.clone()),
                };
                txn.add_effect(effect, Duration::ZERO);
            }
        }
        if event.is_about_code() && is_first_evaluation(delivery) {
            Box::pin(apply_code_event(txn, delivery, event)).await?;
        }
        record_own_write_event(txn, delivery, event).await
    }

    fn build_delivery_record(&self, position: ChunkPosition) -> Delivery {
        let delivery = self.delivery;
        // A re-evaluation keeps the other rules' outcomes, including those that the claim omits.
        let earlier =
            delivery.outcomes.iter().filter(|outcome| delivery.reevaluation.is_some() && !outcome.reason.is_final());
        let outcomes: Vec<_> =
            self.claim.list_outcomes(&delivery.id).chain(&self.unclaimed_outcomes).chain(earlier).cloned().collect();
        let state = match &outcomes[..] {
            _ if self.needs_lookup || position == ChunkPosition::Intermediate => DeliveryState::Pending,
            [] if self.event.kind == EventKind::Signal => DeliveryState::Ignored,
            [] => DeliveryState::Unmatched,
            outcomes if outcomes.iter().any(|outcome| outcome.reason.is_started()) => DeliveryState::Matched,
            _ => DeliveryState::Skipped,
        };
        delivery.to_stored_record(state).with_outcomes(outcomes)
    }
}

/// Returns `None` if the decision needs a provider lookup first.
async fn execute_decision(
    txn: &mut Txn<'_>,
    rule: &Saved<Rule>,
    delivery: &Delivery,
    event: &Event,
    decision: MatchDecision,
) -> Result<Option<Outcome>> {
    let config = txn.load_config().await?;
    let outcome = match decision {
        MatchDecision::NeedsLookup => return Ok(None),
        MatchDecision::Skip(Reason::AttemptLimit, message) => {
            Box::pin(pull_request_events::report_attempt_limit(txn, rule, event, &message)).await?;
            Outcome::skipped(&rule.name, Reason::AttemptLimit, message)
        }
        MatchDecision::Skip(reason, message) => Outcome::skipped(&rule.name, reason, message),
        MatchDecision::Debounce(quiet_period) => {
            debounce::debounce_event(txn, &rule.name, delivery, event, quiet_period).await?
        }
        MatchDecision::Start(StartAction::Request(answered_question)) => {
            let answered_question = answered_question.map(|question| *question);
            let request = conversations::create_request(txn, rule, delivery, event, answered_question);
            return Box::pin(request).await.map(Some);
        }
        // Another rule may have just used the last capacity for this same event.
        MatchDecision::Start(_)
            if let Some(skip) = active_work::check_concurrency_limits(txn, &config, rule).await? =>
        {
            Outcome::skipped(&rule.name, skip.reason, skip.message)
        }
        MatchDecision::Start(StartAction::Jobs(draft)) => {
            Box::pin(start_jobs(txn, &rule.name, Reason::Matched, *draft)).await?
        }
        MatchDecision::Start(StartAction::Playbook(draft) | StartAction::TaskRefresh(draft)) => {
            Box::pin(submit_playbook(txn, *draft, Reason::Matched)).await?
        }
    };
    if outcome.reason.is_new_work() {
        active_work::record_start(txn, &config, rule, &outcome.started, ScheduleOverlap::Allow).await?;
        if delivery.source.has_tickets() {
            enqueue_acknowledgement(txn, &config, rule, event, &outcome);
        }
    }
    Ok(Some(outcome))
}

/// Enqueues the `acknowledged` report for the event's author, since the work may be queued for some time.
fn enqueue_acknowledgement(txn: &mut Txn<'_>, config: &Config, rule: &Saved<Rule>, event: &Event, outcome: &Outcome) {
    let StartedWork { jobs, task, run, .. } = &outcome.started;
    let (subject, link) = match (jobs.first(), run, task) {
        (Some(id), ..) => (Subject::Job(*id), report::format_details_link(config, "jobs", id)),
        (_, Some(id), _) => (Subject::Run(*id), report::format_details_link(config, "runs", id)),
        (.., Some(id)) => (Subject::Task(*id), report::format_details_link(config, "tasks", id)),
        _ => return,
    };
    let ticket = event.ticket.as_ref();
    let context = ReportContext {
        subject,
        sequence: 0,
        ticket,
        origin: &JobOrigin { comment: event.comment.clone(), ..JobOrigin::from_rule(rule) },
        workspace: config.resolve_workspace(Some(&rule.name), ticket).map(|saved| &saved.name),
    };
    enqueue_reports(txn, config, &context, [report::draft_acknowledgement(&outcome.message, link)]);
}
