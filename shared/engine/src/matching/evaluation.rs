//! Rule evaluation for one event: reads the claim and ticket state, and applies budgets, limits and caps. It writes
//! nothing.

use std::sync::Arc;

use beckon_domain::config::Config;
use beckon_domain::config::resources::{ActionKind, Rule, Saved};
use beckon_domain::delivery::outcome::Reason;
use beckon_domain::delivery::{Claim, Delivery};
use beckon_domain::event::Event;
use beckon_domain::matching;
use beckon_domain::matching::{MatchContext, MatchDecision, RuleDecision, StartAction};
use beckon_domain::ticket_state::TicketState;

use super::{daily_cap, pull_request_events};
use crate::Result;
use crate::deliveries::claims;
use crate::execution::active_work;
use crate::execution::active_work::Skip;
use crate::execution::task_transitions::is_refresh;
use crate::ports::Key;
use crate::requests::conversations;
use crate::spend::budgets::find_exhausted_budget;
use crate::storage::{Txn, keys};

type RuleEvaluationFn = fn(&Config, &Delivery, &Event, MatchContext<'_>) -> Vec<RuleDecision>;

/// Whether `delivery` is neither returning from a lookup nor being re-evaluated.
pub fn is_first_evaluation(delivery: &Delivery) -> bool {
    delivery.lookup.is_none() && delivery.reevaluation.is_none()
}

/// The keys that evaluating `event` usually reads, for a caller to fetch in one batch.
pub fn list_keys(config: &Config, event: &Event) -> impl Iterator<Item = Key> + use<> {
    let claim_key = claims::claim_key(event);
    let counter_key = daily_cap::ticket_counter_key(config, event).filter(|key| *key != claim_key);
    [claim_key, keys::ticket_state_key(&event.get_subject())].into_iter().chain(counter_key)
}

/// Reads the event's claim, and restores the outcomes of `delivery` that were evicted from it.
pub async fn read_claim_for_delivery(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event) -> Result<Option<Claim>> {
    let mut claim = claims::read_claim(txn, event).await?;
    if let Some(claim) = &mut claim {
        claim.restore_evicted(delivery);
    }
    Ok(claim)
}

/// Returns each rule's decision, with budgets and concurrency limits applied. The caller applies the daily caps.
pub async fn evaluate_rules(
    txn: &mut Txn<'_>,
    config: &Config,
    delivery: &Delivery,
    event: &Event,
    claim: Option<&Claim>,
    evaluate: RuleEvaluationFn,
) -> Result<Vec<RuleDecision>> {
    let ticket_state: Option<TicketState> = txn.get(keys::ticket_state_key(&event.get_subject())).await?;
    let is_decide_rule = |rule: &&Arc<Saved<Rule>>| rule.spec.action.kind == ActionKind::Decide;
    let mut conversation = None;
    if event.comment.is_some() && config.list_candidate_rules(delivery.source, event).iter().any(is_decide_rule) {
        conversation =
            Some(conversations::read_conversation_state(txn, &event.get_subject(), &event.actor.account.id).await?);
    }
    let context = MatchContext {
        claim,
        ticket_state: ticket_state.as_ref(),
        conversation: conversation.as_ref(),
        now: Some(txn.now),
    };
    let mut decisions = evaluate(config, delivery, event, context);
    if let Some(state) = ticket_state.filter(|_| event.is_about_code() && !decisions.is_empty()) {
        Box::pin(pull_request_events::skip_handled_starts(txn, config, event, &state, &mut decisions)).await?;
    }
    apply_limits(txn, config, event, &mut decisions).await?;
    Ok(decisions)
}

/// Skips the starts that exceed a budget or a concurrency limit, and marks those that only refresh a task.
pub async fn apply_limits(
    txn: &mut Txn<'_>,
    config: &Config,
    event: &Event,
    decisions: &mut [RuleDecision],
) -> Result<()> {
    // Requests are exempt, so that the decider can reply to their author.
    for RuleDecision { rule, decision } in decisions.iter_mut().filter(|entry| is_limited(&entry.decision)) {
        let mut budget_skip = None;
        if config.has_budget() {
            let workspace = config.resolve_workspace(Some(&rule.name), event.ticket.as_ref()).map(|saved| &saved.name);
            let message = find_exhausted_budget(txn, config, workspace).await?;
            budget_skip = message.map(|message| Skip { reason: Reason::Budget, message });
        }
        let concurrency_skip = active_work::check_concurrency_limits(txn, config, rule).await?;
        if let Some(Skip { reason, message }) = budget_skip.or(concurrency_skip) {
            *decision = MatchDecision::Skip(reason, message);
        } else if let MatchDecision::Start(StartAction::Playbook(draft)) = decision
            && is_refresh(txn, draft).await?
        {
            *decision = MatchDecision::Start(StartAction::TaskRefresh(draft.clone()));
        }
    }
    Ok(())
}

/// Whether budgets and concurrency limits apply to `decision`.
pub fn is_limited(decision: &MatchDecision) -> bool {
    matches!(decision, MatchDecision::Start(StartAction::Jobs(_) | StartAction::Playbook(_)))
}

/// Holds the starts that exceed the ticket's share of the daily cap. `pending_count` is the number of starts that the
/// caller plans on the ticket and has not staged in `txn`.
pub async fn apply_ticket_cap(
    txn: &mut Txn<'_>,
    config: &Config,
    event: &Event,
    decisions: &mut [RuleDecision],
    pending_count: u64,
) -> Result<()> {
    if let Some((ticket, daily_cap)) = event.ticket.as_ref().zip(config.settings.daily_cap)
        && matching::count_starts(decisions) > 0
    {
        let remaining = daily_cap::get_remaining_ticket_starts(txn, config, event).await?.saturating_sub(pending_count);
        matching::apply_ticket_cap(decisions, remaining, ticket, daily_cap);
    }
    Ok(())
}

/// Applies the ticket's share and then the daily cap, without acquiring permits. Returns the number of starts.
pub async fn apply_caps(
    txn: &mut Txn<'_>,
    config: &Config,
    event: &Event,
    decisions: &mut [RuleDecision],
    pending_count: u64,
    remaining_starts: u64,
) -> Result<u64> {
    apply_ticket_cap(txn, config, event, decisions, pending_count).await?;
    Ok(matching::apply_daily_cap(decisions, remaining_starts, config.settings.daily_cap))
}
