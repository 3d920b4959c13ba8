//! Backtests: what a rule would have done about past events, compared with its saved version.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::explanation::{activate_rules_for_simulation, evaluate_rules_offline};
use crate::config::Config;
use crate::config::resources::ActionKind;
use crate::delivery::held::DebounceWindow;
use crate::delivery::outcome::{Outcome, Reason};
use crate::delivery::{Claim, DedupDiscriminator, Delivery, RecordedOutcome};
use crate::event::Event;
use crate::id::DeliveryId;
use crate::matching::{MatchContext, MatchDecision, StartAction, evaluate_scheduled_time};
use crate::providers::EventKind;
use crate::rule::schedule::RuleSchedule;
use crate::trigger::Trigger;
use crate::util::time::Time;

const MAX_EXAMPLES: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BacktestExample {
    /// Null for a scheduled time.
    pub delivery: Option<String>,
    pub at: Time,
    pub event: EventKind,
    pub ticket: Option<String>,
    /// What the tested rule would do. Null if it would not fire.
    pub would: Option<String>,
    /// What the saved rule would do.
    pub today: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Backtest {
    pub rule: String,
    /// How many days back it covers.
    pub days: u32,
    /// The number of deliveries and scheduled times that were evaluated.
    pub events: u64,
    pub fired: u64,
    /// How often the saved rule would fire.
    pub fired_today: u64,
    /// Events that fire only the tested rule.
    pub gained: u64,
    /// Events that fire only the saved rule.
    pub lost: u64,
    /// Events for which the two start different work.
    pub changed: u64,
    /// Events whose result depends on a lookup at the provider.
    pub unsure: u64,
    pub skipped: BTreeMap<Reason, u64>,
    /// The number of firings, by UTC date.
    pub by_day: BTreeMap<String, u64>,
    /// The first 20 firings.
    pub examples: Vec<BacktestExample>,
    /// The first 20 events that are gained, lost or changed.
    pub differences: Vec<BacktestExample>,
    /// The mean cost of `past_runs` of the same work, in US dollars. Null if there are none.
    pub cost_each: Option<f64>,
    pub past_runs: u64,
    pub likely_cost: Option<f64>,
    /// Send it as `cursor` to get the next page, and sum the counts.
    pub next: Option<String>,
}

impl Backtest {
    pub fn merge_page(&mut self, page: Self) {
        self.events += page.events;
        self.fired += page.fired;
        self.fired_today += page.fired_today;
        self.gained += page.gained;
        self.lost += page.lost;
        self.changed += page.changed;
        self.unsure += page.unsure;
        for (reason, count) in page.skipped {
            *self.skipped.entry(reason).or_default() += count;
        }
        for (day, count) in page.by_day {
            *self.by_day.entry(day).or_default() += count;
        }
        self.examples.extend(page.examples);
        self.examples.truncate(MAX_EXAMPLES);
        self.differences.extend(page.differences);
        self.differences.truncate(MAX_EXAMPLES);
        self.next = page.next;
        self.update_cost_estimate();
    }

    pub fn update_cost_estimate(&mut self) {
        self.likely_cost = self.cost_each.map(|cost| (cost * self.fired as f64 * 1e4).round() / 1e4);
    }

    /// Counts one event. `tested` and `saved` are `None` where that version of the rule does not match.
    fn record_event(
        &mut self,
        occurrence: Occurrence<'_>,
        tested: Option<&MatchDecision>,
        saved: Option<&MatchDecision>,
    ) {
        self.events += 1;
        match tested {
            Some(MatchDecision::Skip(reason, _)) => *self.skipped.entry(*reason).or_default() += 1,
            Some(MatchDecision::NeedsLookup) => self.unsure += 1,
            Some(MatchDecision::Start(_) | MatchDecision::Debounce(_)) | None => {}
        }
        let describe_firing = |decision: &MatchDecision| {
            matches!(decision, MatchDecision::Start(_) | MatchDecision::Debounce(_)).then(|| decision.describe_effect())
        };
        let tested_effect = tested.and_then(describe_firing);
        let saved_effect = saved.and_then(describe_firing);
        let add_example = |examples: &mut Vec<BacktestExample>| {
            if examples.len() < MAX_EXAMPLES {
                examples.push(BacktestExample {
                    delivery: occurrence.delivery_id.map(str::to_owned),
                    at: occurrence.at,
                    event: occurrence.kind,
                    ticket: occurrence.ticket_key.map(str::to_owned),
                    would: tested_effect.clone(),
                    today: saved_effect.clone(),
                });
            }
        };
        self.fired_today += u64::from(saved_effect.is_some());
        if tested_effect.is_some() {
            self.fired += 1;
            *self.by_day.entry(occurrence.at.to_date().to_string()).or_default() += 1;
            add_example(&mut self.examples);
        }
        if tested_effect != saved_effect {
            match (&tested_effect, &saved_effect) {
                (_, None) => self.gained += 1,
                (None, _) => self.lost += 1,
                (Some(_), Some(_)) => self.changed += 1,
            }
            add_example(&mut self.differences);
        }
    }
}

/// A delivery or a scheduled time.
#[derive(Clone, Copy)]
struct Occurrence<'a> {
    at: Time,
    kind: EventKind,
    delivery_id: Option<&'a str>,
    ticket_key: Option<&'a str>,
}

/// The part of a [`RecordedOutcome`] that matching reads. There can be a million, so a default discriminator is `None`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "StoredCompactOutcome", into = "StoredCompactOutcome")]
struct CompactOutcome {
    reason: Reason,
    discriminator: Option<Box<DedupDiscriminator>>,
}

type StoredCompactOutcome = (Reason, Option<Box<DedupDiscriminator>>);

impl From<StoredCompactOutcome> for CompactOutcome {
    fn from((reason, discriminator): StoredCompactOutcome) -> Self {
        Self { reason, discriminator }
    }
}

impl From<CompactOutcome> for StoredCompactOutcome {
    fn from(outcome: CompactOutcome) -> Self {
        (outcome.reason, outcome.discriminator)
    }
}

/// The part of a [`DebounceWindow`] that determines when it ends.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(Time, Time)", into = "(Time, Time)")]
struct CompactWindow {
    began_at: Time,
    last_event_at: Time,
}

impl From<(Time, Time)> for CompactWindow {
    fn from((began_at, last_event_at): (Time, Time)) -> Self {
        Self { began_at, last_event_at }
    }
}

impl From<CompactWindow> for (Time, Time) {
    fn from(window: CompactWindow) -> Self {
        (window.began_at, window.last_event_at)
    }
}

/// What the matcher would have stored for one version of the rule. Keys are hashes, so it holds no ticket data.
#[derive(Default, Serialize, Deserialize)]
struct MatchHistory {
    /// By subject and event key.
    claims: HashMap<u64, Vec<CompactOutcome>>,
    /// By subject.
    #[serde(rename = "bursts")]
    debounce_windows: HashMap<u64, CompactWindow>,
    #[serde(rename = "pooled")]
    subjects_with_task: HashSet<u64>,
}

impl MatchHistory {
    fn load_claim(&self, claim_hash: u64, rule: &str, received_at: Time) -> Option<Claim> {
        let expand = |outcome: &CompactOutcome| RecordedOutcome {
            delivery: DeliveryId::default(),
            outcome: Outcome::skipped(rule, outcome.reason, String::new()),
            reevaluation_id: None,
            discriminator: outcome.discriminator.as_deref().cloned().unwrap_or_default(),
        };
        let outcomes = self.claims.get(&claim_hash)?.iter().map(expand).collect();
        Some(Claim { first_received_at: received_at, outcomes, ..Claim::default() })
    }

    fn record_decision(&mut self, claim_hash: u64, delivery: &Delivery, decision: &MatchDecision) {
        let reason = match decision {
            MatchDecision::Start(_) | MatchDecision::Debounce(_) => Reason::Matched,
            MatchDecision::Skip(reason, _) if reason.is_final() => *reason,
            MatchDecision::Skip(..) | MatchDecision::NeedsLookup => return,
        };
        let discriminator = Some(delivery.get_discriminator()).filter(|value| *value != DedupDiscriminator::default());
        let outcomes = self.claims.entry(claim_hash).or_insert_with(|| Vec::with_capacity(1));
        outcomes.drain(..outcomes.len().saturating_sub(Claim::MAX_OUTCOMES));
        outcomes.push(CompactOutcome { reason, discriminator: discriminator.map(Box::new) });
    }

    /// Adds an event to the subject's debounce window. Returns whether that window was already open.
    fn join_debounce_window(&mut self, subject_hash: u64, event_time: Time, debounce: Duration) -> bool {
        let open_window = self.debounce_windows.get(&subject_hash).copied().filter(|window| {
            event_time < DebounceWindow::compute_fire_time(window.began_at, window.last_event_at, debounce)
        });
        let began_at = open_window.map_or(event_time, |window| window.began_at);
        self.debounce_windows.insert(subject_hash, CompactWindow { began_at, last_event_at: event_time });
        open_window.is_some()
    }
}

/// What one page of a backtest passes to the next, so that the counts do not depend on where pages end.
#[derive(Default, Serialize, Deserialize)]
pub struct BacktestState {
    #[serde(rename = "tried")]
    tested: MatchHistory,
    saved: MatchHistory,
}

impl BacktestState {
    /// Every debounce window and task comes from a claimed event, so only the claims are checked.
    pub fn is_empty(&self) -> bool {
        self.tested.claims.is_empty() && self.saved.claims.is_empty()
    }
}

/// The same in every process, since each page can be served by a different one.
fn hash_key(key: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
}

/// One version of the rule, with the state that the matcher would have for it.
struct RuleVersion {
    config: Config,
    history: MatchHistory,
}

impl RuleVersion {
    /// Removes the pauses, and the other rules except those that can take precedence over `rule`.
    fn new(config: &Config, rule: &str, history: MatchHistory) -> Self {
        let mut config = config.clone();
        config.rules.retain(|name, saved| {
            name == rule
                || saved.spec.action.kind == ActionKind::Decide
                || saved.spec.triggers.iter().any(Trigger::requires_mention)
        });
        activate_rules_for_simulation(&mut config, Some(rule));
        config.settings.paused = false;
        config.pauses = Default::default();
        config.controls.clear();
        Self { config, history }
    }

    fn evaluate_event(&mut self, rule: &str, delivery: &Delivery, event: &Event) -> Option<MatchDecision> {
        let subject_hash = hash_key(event.get_subject());
        let claim_hash = hash_key((subject_hash, &event.key));
        let claim = self.history.load_claim(claim_hash, rule, delivery.received_at);
        let context = MatchContext { claim: claim.as_ref(), ..MatchContext::default() };
        let decisions = evaluate_rules_offline(&self.config, delivery, event, context);
        let decision = decisions.into_iter().find(|decided| decided.rule.name == rule)?.decision;
        self.history.record_decision(claim_hash, delivery, &decision);

        // The record of Beckon's own writes has expired, so only the delivery's outcomes still identify them.
        let skip_reason = if delivery.outcomes.iter().any(|outcome| outcome.reason == Reason::OwnEvent) {
            Some(Reason::OwnEvent)
        } else if let MatchDecision::Debounce(debounce) = decision {
            self.history.join_debounce_window(subject_hash, delivery.received_at, debounce).then_some(Reason::Debounced)
        } else if let MatchDecision::Start(StartAction::Playbook(draft)) = &decision
            && draft.get_immediate_playbook().is_none()
        {
            let is_new_task = self.history.subjects_with_task.insert(subject_hash);
            (!is_new_task).then_some(Reason::Refreshed)
        } else {
            None
        };
        Some(skip_reason.map_or(decision, |reason| MatchDecision::Skip(reason, String::new())))
    }

    /// The decision for each scheduled time after `from`, up to and including `until`.
    fn evaluate_scheduled_times(&self, rule: &str, from: Time, until: Time) -> BTreeMap<Time, MatchDecision> {
        let Some(rule) = self.config.rules.get(rule) else { return BTreeMap::new() };
        let schedule = RuleSchedule::from_rule(&rule.spec);
        let times = schedule.list_times_after(from).take_while(|time| *time <= until);
        times.map(|time| (time, evaluate_scheduled_time(&self.config, rule, time))).collect()
    }
}

/// Runs one page of a backtest. Events must be processed oldest first.
pub struct BacktestRunner {
    tested: RuleVersion,
    /// `None` if the saved version is the tested one.
    saved: Option<RuleVersion>,
    pub result: Backtest,
}

impl BacktestRunner {
    pub fn new(rule: &str, tested: &Config, saved: Option<&Config>, state: BacktestState) -> Self {
        let saved = saved.map(|config| {
            let mut version = RuleVersion::new(config, rule, state.saved);
            // The saved rule starts nothing while it is disabled or in shadow mode.
            if config.rules.get(rule).is_some_and(|saved| !saved.spec.enabled || saved.spec.shadow) {
                version.config.rules.remove(rule);
            }
            version
        });
        Self {
            tested: RuleVersion::new(tested, rule, state.tested),
            saved,
            result: Backtest { rule: rule.to_owned(), ..Backtest::default() },
        }
    }

    /// The page's counts, and the state for the next page.
    pub fn finish_page(self) -> (Backtest, BacktestState) {
        let saved = self.saved.map(|version| version.history).unwrap_or_default();
        (self.result, BacktestState { tested: self.tested.history, saved })
    }

    pub fn process_event(&mut self, delivery: &Delivery, event: &Event) {
        let occurrence = Occurrence {
            at: delivery.received_at,
            kind: event.kind,
            delivery_id: Some(&delivery.id),
            ticket_key: event.ticket.as_ref().map(|ticket| ticket.key.as_str()),
        };
        let tested = self.tested.evaluate_event(&self.result.rule, delivery, event);
        let saved = match &mut self.saved {
            Some(version) => &version.evaluate_event(&self.result.rule, delivery, event),
            None => &tested,
        };
        self.result.record_event(occurrence, tested.as_ref(), saved.as_ref());
    }

    pub fn process_scheduled_times(&mut self, from: Time, until: Time) {
        let tested = self.tested.evaluate_scheduled_times(&self.result.rule, from, until);
        let saved = match &self.saved {
            Some(version) => &version.evaluate_scheduled_times(&self.result.rule, from, until),
            None => &tested,
        };
        for time in tested.keys().chain(saved.keys()).collect::<BTreeSet<_>>() {
            let occurrence =
                Occurrence { at: *time, kind: EventKind::ScheduledTime, delivery_id: None, ticket_key: None };
            self.result.record_event(occurrence, tested.get(time), saved.get(time));
        }
    }
}
