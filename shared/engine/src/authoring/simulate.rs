//! Simulations: what the rules would do for one event or scheduled time. They read what the matcher would, and start
//! nothing.

use std::sync::Arc;

use beckon_api_types::authoring::{Simulation, SimulationRequest};
use beckon_domain::authoring::explanation::{
    MatchStatus, RuleExplanation, activate_rules_for_simulation, evaluate_rules_offline,
};
use beckon_domain::authoring::lint::ConfigLinter;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::Delivery;
use beckon_domain::delivery::outcome::Reason;
use beckon_domain::event::Event;
use beckon_domain::matching::{MatchContext, MatchDecision, RuleDecision, StartAction, apply_daily_cap};
use beckon_domain::providers::Source;
use beckon_domain::rule::schedule::RuleSchedule;
use beckon_domain::ticket_state::TicketState;
use beckon_domain::trigger::{SampleEvent, Trigger};
use beckon_domain::util::validation::{MAX_IDENTIFIER_BYTES, require};
use beckon_domain::{Time, ValidationError};

use super::draft_config::DraftConfig;
use crate::Result;
use crate::deliveries::DeliveryStore;
use crate::execution::task_transitions::submit_playbook;
use crate::matching::{daily_cap, evaluation};
use crate::scheduler::cron::{ScheduleDecision, evaluate_schedule};
use crate::storage::{Db, keys};

struct SimulationConfig {
    /// The rules as they are evaluated, with the rule under test activated.
    staged: Config,
    /// The rules as they would be saved. A rule's stored records are found by its `created_at` in this configuration.
    saved: Config,
}

pub struct SimulationService {
    pub(crate) db: Db,
    pub(crate) deliveries: Arc<DeliveryStore>,
}

impl SimulationService {
    pub async fn simulate(&self, request: SimulationRequest) -> Result<Simulation> {
        let SimulationRequest { rule, file, event: sample, delivery: delivery_id } = request;
        require(sample.is_none() || delivery_id.is_none(), "delivery", "give it or `event`, not both")?;
        let draft = DraftConfig::new(&*self.db.load_config().await?, rule, file.as_ref())?;
        let warnings = list_warnings(&draft);
        let mut configs = SimulationConfig { staged: draft.config.clone(), saved: draft.config };
        activate_rules_for_simulation(&mut configs.staged, draft.rule_name.as_deref());

        let rule = draft.rule_name.map(|name| &configs.staged.rules[&name]);
        let sample = sample.unwrap_or_default();
        let trigger = rule.and_then(|rule| find_trigger(&rule.spec, &sample));
        let delivery = if let Some(id) = delivery_id {
            let stored = self.deliveries.load_full_delivery(self.deliveries.get_delivery(&id).await?).await?;
            Delivery { received_at: self.db.now(), polled: false, ..stored }
        } else if let Some(rule) = rule
            && trigger.is_some_and(|trigger| trigger.source == Source::Cron)
        {
            let time = resolve_scheduled_time(&rule.spec, sample.slot, self.db.now())?;
            let explanations = vec![self.simulate_schedule(&configs, rule, time).await?];
            return Ok(Simulation { event: None, scheduled_time: Some(time), explanations, warnings });
        } else {
            self.build_sample_delivery(&configs.staged, sample, trigger).await?
        };

        let Some(event) = &delivery.event else {
            return Err(ValidationError::new("delivery", "has no event that a rule could match").into());
        };
        let mut explanations = Box::pin(self.simulate_event(&configs, &delivery, event)).await?;
        if let Some(rule) = rule {
            explanations.extend(RuleExplanation::from_mismatches(&configs.staged, rule, &delivery, event));
            explanations.sort_by_key(|explanation| explanation.rule != rule.name);
        }
        Ok(Simulation { event: delivery.event.map(Into::into), scheduled_time: None, explanations, warnings })
    }

    async fn simulate_schedule(
        &self,
        configs: &SimulationConfig,
        rule: &Saved<Rule>,
        scheduled_time: Time,
    ) -> Result<RuleExplanation> {
        let rule = Arc::new(Saved { spec: rule.spec.clone(), ..Saved::clone(&configs.saved.rules[&rule.name]) });
        let decision = match evaluate_schedule(&mut self.db.begin(), &configs.staged, &rule, scheduled_time).await? {
            ScheduleDecision::Start(draft) => MatchDecision::Start(StartAction::Jobs(draft)),
            ScheduleDecision::Skip(skip) => MatchDecision::Skip(skip.reason, skip.message),
        };
        let cap = configs.staged.settings.daily_cap;
        let remaining_starts = if scheduled_time.epoch_day() == self.db.now().epoch_day() {
            daily_cap::get_remaining_daily_permits(&self.db, cap).await?
        } else {
            // Any other day starts with its full cap.
            cap.map_or(1, u64::from)
        };
        let mut decisions = [RuleDecision { rule, decision }];
        apply_daily_cap(&mut decisions, remaining_starts, cap);
        Ok(RuleExplanation::from_decision(&decisions[0]))
    }

    async fn build_sample_delivery(
        &self,
        config: &Config,
        mut sample: SampleEvent,
        trigger: Option<&Trigger>,
    ) -> Result<Delivery> {
        if let Some(trigger) = trigger {
            sample = trigger.fill_sample(sample, &config.settings.handle);
        }
        let mut delivery = sample.to_delivery(config, self.db.now()).map_err(|error| error.with_parent("event"))?;
        let Some(event) = &mut delivery.event else { return Ok(delivery) };
        // If a real ticket has this key, the sample takes its id, so that its stored state applies.
        if let Some(ticket) = event.ticket.as_mut().filter(|ticket| ticket.key.len() <= MAX_IDENTIFIER_BYTES) {
            let latest = self.deliveries.list_ticket_deliveries(&ticket.key, 1).await?.pop();
            let known_ticket = latest.and_then(|latest| latest.event?.ticket);
            if let Some(known_ticket) = known_ticket.filter(|known| known.site == ticket.site) {
                ticket.id = known_ticket.id;
            }
        }
        if let Some(comment) = &mut event.comment {
            comment.handles = beckon_sources::markup::markdown::parse_comment(String::new(), &comment.body).handles;
        }
        Ok(delivery)
    }

    async fn simulate_event(
        &self,
        configs: &SimulationConfig,
        delivery: &Delivery,
        event: &Event,
    ) -> Result<Vec<RuleExplanation>> {
        let config = &configs.staged;
        // Never committed.
        let mut txn = self.db.begin();
        let ticket_state: Option<TicketState> = txn.get(keys::ticket_state_key(&event.get_subject())).await?;
        let context = MatchContext { ticket_state: ticket_state.as_ref(), ..MatchContext::default() };
        let mut decisions = evaluate_rules_offline(config, delivery, event, context);
        for RuleDecision { rule, .. } in &mut decisions {
            if let Some(saved) = configs.saved.rules.get(&rule.name) {
                *rule = saved.clone();
            }
        }
        evaluation::apply_limits(&mut txn, config, event, &mut decisions).await?;
        let remaining_starts = daily_cap::get_remaining_daily_permits(&self.db, config.settings.daily_cap).await?;
        evaluation::apply_caps(&mut txn, config, event, &mut decisions, 0, remaining_starts).await?;

        let has_task = ticket_state.is_some_and(|state| state.task.is_some());
        let mut explanations = Vec::new();
        for entry in decisions {
            let mut explanation = RuleExplanation::from_decision(&entry);
            // If the ticket already has a task, the outcome depends on that task.
            if has_task
                && let MatchDecision::Start(StartAction::Playbook(draft) | StartAction::TaskRefresh(draft)) =
                    entry.decision
                && draft.get_immediate_playbook().is_none()
                && draft.assignment.ticket.identity() == event.get_ticket_id()
            {
                let outcome = submit_playbook(&mut txn, *draft, Reason::Matched).await?;
                explanation.finding =
                    if outcome.reason.is_started() { MatchStatus::Fires } else { MatchStatus::Skipped };
                explanation.reason = Some(outcome.reason);
                explanation.message = format!("It would log: {}", outcome.message);
            }
            explanations.push(explanation);
        }
        Ok(explanations)
    }
}

/// The lint messages for the rule under test.
fn list_warnings(draft: &DraftConfig) -> Vec<String> {
    let mut linter = ConfigLinter::default();
    if let Some(name) = &draft.rule_name {
        linter.lint_rule(&draft.config, &draft.config.rules[name]);
    }
    linter.0.into_iter().map(|diagnostic| diagnostic.message).collect()
}

/// The first trigger for the sample's source and kind of event, or else the first for its source.
fn find_trigger<'a>(rule: &'a Rule, sample: &SampleEvent) -> Option<&'a Trigger> {
    let mut triggers =
        rule.triggers.iter().filter(|trigger| sample.source.is_none_or(|source| source == trigger.source));
    let kind = sample.infer_kind();
    triggers.clone().find(|trigger| kind.is_none_or(|kind| trigger.listens_to(kind))).or_else(|| triggers.next())
}

/// `requested` defaults to the rule's next scheduled time.
fn resolve_scheduled_time(rule: &Rule, requested: Option<Time>, now: Time) -> Result<Time, ValidationError> {
    let schedule = RuleSchedule::from_rule(rule);
    let time = requested.or(schedule.find_next_time(now)).unwrap_or(now);
    let is_scheduled = schedule.find_next_time(Time::from_millis(time.millis() - 1)) == Some(time);
    require(is_scheduled, "event.slot", "is not one of the schedule's times")?;
    Ok(time)
}
