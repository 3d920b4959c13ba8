//! Rule matching: what each rule does about one event or scheduled time.
//!
//! [`evaluate_rules`] is the entry point. For each candidate rule it evaluates the triggers ([`crate::trigger`]),
//! checks the `preconditions`, applies `precedence` between rules, and decides what to `start`.

mod caps;
mod decision;
mod evaluator;
mod identity;
mod precedence;
mod preconditions;
mod start;

use std::sync::Arc;

pub use caps::{apply_daily_cap, apply_ticket_cap, count_starts, format_daily_cap_message};
pub use decision::{MatchDecision, RuleDecision, StartAction};
pub use evaluator::MatchContext;
pub use identity::{build_connection_context, is_own_event};

use self::evaluator::RuleEvaluator;
use self::precedence::Precedence;
use self::preconditions::{Precondition, TriggerMatch};
use crate::config::Config;
use crate::config::resources::{ActionKind, Rule, Saved};
use crate::delivery::outcome::Reason;
use crate::delivery::{Claim, Delivery, RecordedOutcome};
use crate::event::Event;
use crate::job::draft_jobs;
use crate::origin::JobOrigin;
use crate::rule::schedule::RuleSchedule;
use crate::trigger::{BotIdentity, ConnectionContext, FilterResult};
use crate::util::time::Time;

/// Decides each rule that `event` matches and that this delivery has not already decided.
///
/// Rules that match as a mention come first. The caller applies the daily cap, because it holds the counter.
pub fn evaluate_rules(
    config: &Config,
    delivery: &Delivery,
    event: &Event,
    context: MatchContext<'_>,
) -> Vec<RuleDecision> {
    let claim = context.claim.filter(|claim| !claim.outcomes.is_empty());
    let evaluator = RuleEvaluator::new(config, delivery, event, MatchContext { claim, ..context });
    let discriminator = delivery.get_discriminator();
    let mut precedence = Precedence::default();
    let mut decisions = Vec::new();
    for matched in evaluator.list_matches(&discriminator) {
        let recorded =
            claim.and_then(|claim| claim.find_outcome(&matched.rule.name, &discriminator, matched.is_mention));
        // A re-evaluation only concerns the rules that matched the first time.
        if delivery.reevaluation.is_some() && recorded.is_none() {
            continue;
        }
        let rule = Arc::clone(matched.rule);
        match recorded.filter(|recorded| !recorded.is_reopened_by(delivery)) {
            None => {
                let decision = decide_rule(&evaluator, &matched, &precedence);
                precedence.record_decision(&matched, &decision);
                decisions.push(RuleDecision { rule, decision });
            }
            Some(recorded) => {
                restore_precedence(&evaluator, &matched, recorded, &mut precedence);
                // A retry of the same delivery is not a duplicate, and is not logged again.
                if recorded.delivery != delivery.id && delivery.reevaluation.is_none() {
                    let decision = MatchDecision::skip(Reason::Duplicate, "This event had already been received.");
                    decisions.push(RuleDecision { rule, decision });
                }
            }
        }
    }
    if let Some(claim) = claim {
        skip_rules_that_stopped_matching(config, delivery, claim, &mut decisions);
    }
    decisions
}

fn decide_rule(
    evaluator: &RuleEvaluator<'_>,
    matched: &TriggerMatch<'_>,
    precedence: &Precedence<'_>,
) -> MatchDecision {
    match &matched.precondition {
        Precondition::Failed(reason, message) => MatchDecision::skip(*reason, message),
        Precondition::NeedsLookup(missing) => evaluator.decide_on_missing_data(*missing),
        Precondition::Passed(actor) => precedence.find_overriding_decision(matched).unwrap_or_else(|| {
            evaluator.decide_start(matched.rule, matched.trigger, *actor).apply_shadow_mode(&matched.rule.spec)
        }),
    }
}

/// Gives a rule that already has an outcome for this event the precedence that the outcome earned.
fn restore_precedence<'a>(
    evaluator: &RuleEvaluator<'_>,
    matched: &TriggerMatch<'a>,
    recorded: &RecordedOutcome,
    precedence: &mut Precedence<'a>,
) {
    if recorded.outcome.reason != Reason::LookupFailed {
        return precedence.record_reason(matched, recorded.outcome.reason);
    }
    // A rule that is held after a failed lookup keeps its precedence until a lookup shows that it does not match.
    match matched.precondition {
        Precondition::Passed(_) if !matched.rule.spec.shadow => precedence.record_claim(matched),
        Precondition::NeedsLookup(missing) => {
            precedence.record_decision(matched, &evaluator.decide_on_missing_data(missing));
        }
        Precondition::Passed(_) | Precondition::Failed(..) => {}
    }
}

/// Ends the wait of each held or debounced rule that this re-evaluation did not decide.
fn skip_rules_that_stopped_matching(
    config: &Config,
    delivery: &Delivery,
    claim: &Claim,
    decisions: &mut Vec<RuleDecision>,
) {
    let reopened = claim.outcomes.iter().filter(|recorded| recorded.is_reopened_by(delivery));
    for rule in reopened.filter_map(|recorded| config.get_rule(&recorded.outcome.rule)) {
        if decisions.iter().all(|decided| decided.rule.name != rule.name) {
            let occasion = if delivery.is_replay() { "was replayed" } else { "reached the end of its `debounce`" };
            let message = format!(
                "When the event {occasion}, it no longer matched: the rule has changed, or a lookup returned fields \
                 that its filters reject."
            );
            decisions.push(RuleDecision { rule, decision: MatchDecision::skip(Reason::CouldNotStart, message) });
        }
    }
}

/// Decides a rule at one of its scheduled times. The caller checks overlap, concurrency limits and budgets.
pub fn evaluate_scheduled_time(config: &Config, rule: &Saved<Rule>, scheduled_time: Time) -> MatchDecision {
    if let Some(skip) = RuleSchedule::from_rule(&rule.spec).check_conditions(scheduled_time) {
        return MatchDecision::skip(skip.reason, skip.message);
    }
    if let Some(message) = config.get_pause_reason(&rule.name, None, None, Some(scheduled_time)) {
        return MatchDecision::skip(Reason::Paused, message);
    }
    let origin = JobOrigin { scheduled_time: Some(scheduled_time), ..JobOrigin::from_rule(rule) };
    let draft = draft_jobs(config, &rule.spec.action, None, origin, None);
    MatchDecision::from_job_draft(draft).apply_shadow_mode(&rule.spec)
}

/// False only if [`evaluate_rules`] would return nothing. It needs no stored state, and most events match no rule.
pub fn may_match_any_rule(config: &Config, delivery: &Delivery, event: &Event) -> bool {
    let connection =
        ConnectionContext { bot_identity: BotIdentity::Unknown, ..build_connection_context(config, delivery) };
    config.list_candidate_rules(delivery.source, event).into_iter().any(|rule| {
        let may_be_answer = event.comment.is_some() && rule.spec.action.kind == ActionKind::Decide;
        may_be_answer
            || rule.spec.triggers.iter().any(|trigger| trigger.evaluate(event, connection) != FilterResult::Mismatch)
    })
}

#[cfg(test)]
mod tests;
