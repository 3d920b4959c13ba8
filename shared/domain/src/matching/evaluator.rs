//! The state that every rule's evaluation of one event shares, and finding the rules that match the event.

use std::sync::Arc;

use super::preconditions::{ActorTrust, Precondition, TriggerMatch};
use super::{MatchDecision, build_connection_context};
use crate::config::Config;
use crate::config::resources::{ActionKind, Rule, Saved};
use crate::delivery::outcome::Reason;
use crate::delivery::{Claim, DedupDiscriminator, Delivery};
use crate::event::Event;
use crate::id::RunId;
use crate::request::{ConversationState, Question};
use crate::ticket_state::TicketState;
use crate::trigger::{ConnectionContext, FilterResult, MissingData, match_bot_mention};
use crate::uptime::CLOCK_TOLERANCE;
use crate::util::time::{MINUTE, Time};

/// The stored state of an event and its ticket.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatchContext<'a> {
    pub claim: Option<&'a Claim>,
    pub ticket_state: Option<&'a TicketState>,
    /// The conversation with the event's actor.
    pub conversation: Option<&'a ConversationState>,
    /// The matcher's time. `None` in a simulation or a backtest.
    pub now: Option<Time>,
}

pub(super) struct RuleEvaluator<'a> {
    pub config: &'a Config,
    pub delivery: &'a Delivery,
    pub event: &'a Event,
    pub context: MatchContext<'a>,
    pub connection: ConnectionContext<'a>,
    /// The open question that the event answers.
    pub question: Option<&'a Question>,
    pub can_look_up: bool,
    /// The run that holds the ticket, unless this evaluation started it.
    pub active_run: Option<RunId>,
}

impl<'a> RuleEvaluator<'a> {
    pub fn new(config: &'a Config, delivery: &'a Delivery, event: &'a Event, context: MatchContext<'a>) -> Self {
        let connection = build_connection_context(config, delivery);
        let open_question =
            context.conversation.and_then(|conversation| conversation.get_open_question(delivery.received_at));
        // An event's rules are evaluated together, even when their outcomes take several commits.
        let was_started_here = |run: &RunId| context.claim.is_some_and(|claim| claim.has_started_run(delivery, *run));
        Self {
            config,
            delivery,
            event,
            context,
            connection,
            question: open_question.filter(|question| is_answer_to(question, event, connection)),
            can_look_up: delivery.can_look_up(config),
            active_run: context.ticket_state.and_then(|state| state.run).filter(|run| !was_started_here(run)),
        }
    }

    /// The best trigger of each rule that matches or may match. Mentions come first, and then the order is by name.
    pub fn list_matches(&self, discriminator: &DedupDiscriminator) -> Vec<TriggerMatch<'a>> {
        let mut arrived_at = self.get_effective_arrival_time();
        // A late duplicate is as old as the first delivery, unless the key can stand for several distinct events.
        if let Some(claim) = self.context.claim
            && self.event.began_at.is_none()
            && discriminator.comment.is_none()
        {
            arrived_at = arrived_at.min(claim.first_received_at);
        }
        let candidates = self.config.list_candidate_rules(self.delivery.source, self.event).into_iter();
        let active_rules = candidates.filter(|rule| self.was_active(rule, arrived_at));
        let mut matches: Vec<_> = active_rules.filter_map(|rule| self.find_best_trigger(rule)).collect();
        matches.sort_by_key(|matched| !matched.is_mention);
        matches
    }

    /// The provider's time for a polled or redelivered event, and otherwise the time of receipt. A redelivery can only
    /// be recognised by being late.
    pub fn get_effective_arrival_time(&self) -> Time {
        let Delivery { source, connection, received_at, polled, .. } = self.delivery;
        let is_redelivery = |event_time: Time| {
            source.capabilities().redelivers_webhooks
                && event_time + MINUTE < *received_at
                && self.config.connections.get(connection).is_some_and(|saved| saved.created_at <= event_time)
        };
        match self.event.at {
            Some(event_time) if *polled || is_redelivery(event_time) => event_time.min(*received_at),
            _ => *received_at,
        }
    }

    /// Whether `rule` had been enabled, or for a replay created, at `arrived_at`.
    fn was_active(&self, rule: &Saved<Rule>, arrived_at: Time) -> bool {
        if rule.active_since <= arrived_at || (self.delivery.is_replay() && rule.created_at <= arrived_at) {
            return true;
        }
        let active_since = self.config.get_active_since(rule);
        // An activation in the future means that the clock has stepped back, and that no tick has corrected it yet.
        let is_in_future = self.context.now.is_some_and(|now| active_since > now + CLOCK_TOLERANCE);
        active_since <= arrived_at || (is_in_future && !self.delivery.polled)
    }

    /// The trigger that comes closest to firing `rule`. `None` if a filter of each rejects the event.
    fn find_best_trigger(&self, rule: &'a Arc<Saved<Rule>>) -> Option<TriggerMatch<'a>> {
        // An answer goes to the rule that asked the question, whatever its filters, and to no other `decide` rule.
        if let Some(question) = self.question.filter(|_| rule.spec.action.kind == ActionKind::Decide) {
            let trigger = &rule.spec.triggers[0];
            return (question.rule == rule.name).then(|| {
                let precondition = self.check_preconditions(&rule.spec, trigger, FilterResult::Match);
                TriggerMatch { rule, trigger, precondition, is_mention: true }
            });
        }
        let matches = rule.spec.triggers.iter().filter_map(|trigger| {
            let result = trigger.evaluate(self.event, self.connection);
            (result != FilterResult::Mismatch).then(|| TriggerMatch {
                rule,
                trigger,
                precondition: self.check_preconditions(&rule.spec, trigger, result),
                is_mention: trigger.requires_mention() && self.event.comment.is_some(),
            })
        });
        matches.min_by_key(|matched| {
            let rank = match matched.precondition {
                Precondition::Passed(ActorTrust::Trusted) => 0,
                Precondition::Passed(ActorTrust::NeedsApproval) => 1,
                Precondition::NeedsLookup(_) => 2,
                Precondition::Failed(..) => 3,
            };
            (rank, !matched.is_mention)
        })
    }

    /// Requests a lookup of `missing`, or skips if none can be made.
    pub fn decide_on_missing_data(&self, missing: MissingData) -> MatchDecision {
        let lookup = self.delivery.lookup.as_ref();
        // Another connection looks a linked ticket up, so this one needs no token for that.
        let can_look_up_link =
            missing == MissingData::LinkedTicket && lookup.is_none_or(|lookup| lookup.retry_at.is_some());
        if self.can_look_up || can_look_up_link {
            return MatchDecision::NeedsLookup;
        }
        let problem = match missing {
            MissingData::Fields => "The event lacks ticket fields that the rule needs",
            MissingData::Membership => "The author may be an outsider",
            MissingData::LinkedTicket => "The ticket that it names has to be read",
            MissingData::Identity => "The event names an account that may be Beckon's",
        };
        if let Some(error) = lookup.and_then(|lookup| lookup.error.as_ref()) {
            return MatchDecision::skip(Reason::LookupFailed, format!("{problem}, and the lookup failed: {error}."));
        }
        let reason = if missing == MissingData::Identity { Reason::NoIdentity } else { Reason::NoToken };
        let connection = &self.delivery.connection;
        MatchDecision::skip(
            reason,
            format!("{problem}, and connection {connection} has no token to look that up with."),
        )
    }
}

/// Whether `event` answers `question`. A new mention starts a new request, except where every message needs one.
fn is_answer_to(question: &Question, event: &Event, connection: ConnectionContext<'_>) -> bool {
    let Some(comment) = event.comment.as_ref().filter(|comment| !comment.edited) else { return false };
    match &event.chat {
        Some(chat) if chat.addressed => chat.always_addressed && question.expected.is_answered_by(&comment.body),
        Some(_) => true,
        None if event.session.is_some() => question.expected.is_answered_by(&comment.body),
        None => match_bot_mention(event, connection) != FilterResult::Match,
    }
}
