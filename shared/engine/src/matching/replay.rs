//! Replay of held events. Each is first evaluated as the matcher would, and stays held if it would only be held again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use beckon_api_types::held_events::{HeldSelection, ReleaseResult};
use beckon_domain::authoring::explanation::evaluate_rules_offline;
use beckon_domain::config::Config;
use beckon_domain::config::resources::Rule;
use beckon_domain::delivery::Delivery;
use beckon_domain::delivery::held::{HeldEvent, Reevaluation};
use beckon_domain::delivery::outcome::{Reason, StartedWork};
use beckon_domain::matching::{MatchDecision, RuleDecision, format_daily_cap_message};

use super::held_events::ReleaseAction;
use super::held_reader::HeldEventReader;
use super::{daily_cap, evaluation, held_events};
use crate::caller::Caller;
use crate::deliveries::DeliveryStore;
use crate::execution::active_work;
use crate::execution::active_work::ScheduleOverlap;
use crate::ports::Key;
use crate::storage::pagination::PAGE_TIME_LIMIT;
use crate::storage::{Db, Record, Txn, decode, keys};
use crate::{Error, Result};

const MAX_REFUSAL_MESSAGES: usize = 20;

/// Selects the holds that one call replays, accounting for the starts that earlier selected events will cause.
struct ReplayPlan<'a> {
    config: &'a Config,
    /// Never committed.
    txn: Txn<'a>,
    deliveries: &'a DeliveryStore,
    /// The starts that the daily cap still allows.
    remaining_starts: u64,
    /// By [`beckon_domain::event::Event::get_subject`].
    planned_starts: HashMap<String, u64>,
    /// The tickets that are known to have used their share of the daily cap.
    capped_tickets: HashSet<HeldTicket>,
    selected_holds: Vec<HeldEvent>,
    /// The keys of the selected holds whose outcome depends on a provider lookup.
    lookup_keys: HashSet<Key>,
    /// Why the first hold that a pause or a disabled rule blocks stays held.
    blocked_message: Option<String>,
    result: ReleaseResult,
}

#[derive(PartialEq, Eq, Hash)]
struct HeldTicket {
    connection: String,
    key: String,
}

impl HeldTicket {
    fn from_hold(held: &HeldEvent) -> Self {
        let key = held.ticket.as_ref().map(|ticket| ticket.key.clone()).unwrap_or_default();
        Self { connection: held.connection.clone(), key }
    }
}

impl ReplayPlan<'_> {
    fn refuse(&mut self, message: String) {
        self.result.still_held += 1;
        if self.result.refused.len() < MAX_REFUSAL_MESSAGES {
            self.result.refused.insert(message);
        }
    }

    /// Refuses `held` if that can be decided without reading its event, which keeps a long backlog cheap. Returns
    /// whether it was refused.
    fn try_refuse(&mut self, held: &HeldEvent) -> bool {
        let blocked_message = match self.config.get_rule(&held.rule) {
            Some(rule) if rule.spec.enabled => {
                let pause = self.config.get_pause_reason(&held.rule, held.get_pausable_connection(), None, None);
                pause.map(|message| format!("{message} Resume first."))
            }
            _ => Some(format!("Rule {} is switched off or gone.", held.rule)),
        };
        if let Some(message) = blocked_message {
            self.blocked_message.get_or_insert_with(|| message.clone());
            self.refuse(message);
        } else if held.reason == Reason::TicketCap && self.capped_tickets.contains(&HeldTicket::from_hold(held)) {
            self.result.still_held += 1;
        } else if held.reason == Reason::DailyCap && self.remaining_starts == 0 {
            self.refuse(format_daily_cap_message(self.config.settings.daily_cap));
        } else {
            return false;
        }
        true
    }

    async fn add_page(&mut self, mut page: Vec<HeldEvent>) -> Result<()> {
        page.retain(|held| !self.try_refuse(held));
        let events: Vec<_> = held_events::group_by_event(&page).collect();
        let delivery_keys = events.iter().map(|holds| keys::delivery_key(&holds[0].delivery)).collect();
        let items = self.txn.db().store().get(delivery_keys).await?;
        let deliveries: Vec<Option<Delivery>> =
            items.iter().map(|item| item.as_ref().map(decode).transpose()).collect::<Result<_>>()?;
        let mut evaluation_keys = Vec::new();
        for event in deliveries.iter().flatten().filter_map(|delivery| delivery.event.as_ref()) {
            evaluation_keys.extend(evaluation::list_keys(self.config, event));
        }
        self.txn.prefetch(evaluation_keys).await?;
        for (holds, delivery) in events.into_iter().zip(deliveries) {
            if held_events::exceeds_call_limit(self.selected_holds.len(), holds) {
                self.result.more = true;
                break;
            }
            match delivery {
                Some(delivery) => self.add_event(holds, delivery).await?,
                None => holds.iter().for_each(|_| self.refuse("Its delivery is no longer stored.".to_owned())),
            }
        }
        Ok(())
    }

    async fn add_event(&mut self, holds: &[HeldEvent], delivery: Delivery) -> Result<()> {
        let decisions = self.predict_decisions(holds, delivery).await?;
        for held in holds {
            match decisions.iter().find(|entry| entry.rule.name == held.rule).map(|entry| &entry.decision) {
                Some(MatchDecision::Skip(reason, message)) if reason.is_held() || *reason == Reason::Concurrency => {
                    if *reason == Reason::TicketCap {
                        self.capped_tickets.insert(HeldTicket::from_hold(held));
                    }
                    self.refuse(message.clone());
                }
                decision => {
                    if matches!(decision, Some(MatchDecision::NeedsLookup)) {
                        self.lookup_keys.insert(held.key());
                    }
                    self.selected_holds.push(held.clone());
                }
            }
        }
        Ok(())
    }

    /// Predicts the matcher's decisions for the rules of `holds`, and counts their starts against the caps and limits.
    async fn predict_decisions(&mut self, holds: &[HeldEvent], mut delivery: Delivery) -> Result<Vec<RuleDecision>> {
        let config = self.config;
        let txn = &mut self.txn;
        if delivery.source.is_endpoint() {
            delivery = self.deliveries.load_full_delivery(delivery).await?;
        }
        let rules = holds.iter().map(|held| held.rule.clone()).collect();
        let delivery =
            held_events::prepare_reevaluation(delivery, Reevaluation { id: txn.new_id(), rules, replayed: true });
        let Some(event) = &delivery.event else { return Ok(Vec::new()) };
        let claim = evaluation::read_claim_for_delivery(txn, &delivery, event).await?;
        let mut decisions =
            evaluation::evaluate_rules(txn, config, &delivery, event, claim.as_ref(), evaluate_rules_offline).await?;
        let planned_count = self.planned_starts.entry(event.get_subject()).or_default();
        evaluation::apply_caps(txn, config, event, &mut decisions, *planned_count, self.remaining_starts).await?;
        for RuleDecision { rule, decision } in &mut decisions {
            if evaluation::is_limited(decision) {
                if let Some(skip) = active_work::check_concurrency_limits(txn, config, rule).await? {
                    *decision = MatchDecision::Skip(skip.reason, skip.message);
                } else {
                    active_work::record_start(txn, config, rule, &StartedWork::default(), ScheduleOverlap::Allow)
                        .await?;
                }
            }
            if decision.counts_toward_daily_cap() {
                *planned_count += 1;
                self.remaining_starts -= 1;
            }
        }
        Ok(decisions)
    }
}

pub struct ReplayService {
    pub(crate) db: Db,
    pub(crate) deliveries: Arc<DeliveryStore>,
}

impl ReplayService {
    /// Sends the selected events to the matcher again, oldest first, for the rules that held them. Each starts work at
    /// most once.
    pub async fn replay_held_events(&self, caller: &Caller, selection: HeldSelection) -> Result<ReleaseResult> {
        let config = self.db.load_config().await?;
        let started_at = Instant::now();
        if let Some(name) = selection.rule.as_ref().filter(|name| config.get_rule(name).is_none()) {
            config.find::<Rule>("rule", name)?;
        }
        let mut reader = HeldEventReader::open(&self.db, &self.deliveries, selection).await?;
        let mut plan = ReplayPlan {
            config: &config,
            deliveries: &self.deliveries,
            txn: self.db.begin().with_config(&config),
            remaining_starts: daily_cap::get_remaining_daily_permits(&self.db, config.settings.daily_cap).await?,
            planned_starts: HashMap::new(),
            capped_tickets: HashSet::new(),
            selected_holds: Vec::new(),
            lookup_keys: HashSet::new(),
            blocked_message: None,
            result: ReleaseResult::default(),
        };
        while !plan.result.more
            && let Some(page) = reader.read_page().await?
        {
            if started_at.elapsed() >= PAGE_TIME_LIMIT {
                plan.result.more = true;
            } else {
                Box::pin(plan.add_page(page)).await?;
            }
        }
        if let Some(message) = plan.blocked_message.filter(|_| plan.selected_holds.is_empty()) {
            return Err(Error::Conflict(message));
        }
        let released =
            held_events::release_holds(&self.db, caller, &plan.selected_holds, ReleaseAction::Replay).await?;
        let awaiting_lookup = released.iter().filter(|held| plan.lookup_keys.contains(&held.key())).count();
        Ok(ReleaseResult { count: released.len() - awaiting_lookup, awaiting_lookup, ..plan.result })
    }
}
