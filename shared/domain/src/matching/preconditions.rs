//! The checks on who caused a matching event: Beckon itself, an edit, a bot, or an actor below `min_author`.

use std::sync::Arc;

use super::evaluator::RuleEvaluator;
use super::is_own_event;
use crate::config::resources::{ActionKind, Rule, Saved};
use crate::delivery::outcome::Reason;
use crate::event::{Event, Membership};
use crate::providers::{EventKind, TrustLevel};
use crate::trigger::{FilterResult, MissingData, Trigger};
use crate::util::text::to_single_line;

/// A trigger whose filters do not reject the event.
pub(super) struct TriggerMatch<'a> {
    pub rule: &'a Arc<Saved<Rule>>,
    pub trigger: &'a Trigger,
    pub precondition: Precondition,
    /// It matched as a comment that addresses Beckon.
    pub is_mention: bool,
}

pub(super) enum Precondition {
    Passed(ActorTrust),
    NeedsLookup(MissingData),
    Failed(Reason, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ActorTrust {
    Trusted,
    /// The actor is or may be an outsider. Only a playbook action passes with this, and its task is held for approval.
    NeedsApproval,
}

impl RuleEvaluator<'_> {
    /// `result` is that of the trigger's filters, and is not a mismatch.
    pub(super) fn check_preconditions(&self, rule: &Rule, trigger: &Trigger, result: FilterResult) -> Precondition {
        let Event { actor, comment, .. } = self.event;
        if is_own_event(self.config, self.delivery, self.event, self.context.ticket_state) {
            return Precondition::Failed(Reason::OwnEvent, "Beckon itself caused this event.".to_owned());
        }
        if comment.as_ref().is_some_and(|comment| comment.edited) {
            let message = "An edit never fires a rule; write a new comment.";
            return Precondition::Failed(Reason::EditedComment, message.to_owned());
        }
        if actor.membership == Membership::Bot && comment.is_some() && !self.is_allowed_bot(trigger) {
            let message = format!("{} is a bot that the trigger's `bots` does not list.", self.get_actor_name());
            return Precondition::Failed(Reason::Bot, message);
        }
        let min_level = self.get_min_trust_level(trigger);
        let membership = self.resolve_membership(min_level);
        let can_hold_for_approval = rule.action.kind == ActionKind::Playbook;
        if membership == Membership::Outsider && !can_hold_for_approval {
            return Precondition::Failed(Reason::Outsider, self.describe_outsider(min_level));
        }
        match (result, membership) {
            (FilterResult::NeedsLookup(missing), _) => Precondition::NeedsLookup(missing),
            (_, Membership::Unknown) if self.can_look_up || !can_hold_for_approval => {
                Precondition::NeedsLookup(MissingData::Membership)
            }
            (FilterResult::Undecided(message), _) => Precondition::Failed(Reason::Undecided, message),
            (_, Membership::Outsider | Membership::Unknown) => Precondition::Passed(ActorTrust::NeedsApproval),
            (_, Membership::Member | Membership::Bot) => Precondition::Passed(ActorTrust::Trusted),
        }
    }

    pub(super) fn get_actor_name(&self) -> String {
        to_single_line(&self.event.actor.account.name, 100)
    }

    fn is_allowed_bot(&self, trigger: &Trigger) -> bool {
        let bots = trigger.config().as_ticket_config().and_then(|config| config.allowed_bots.as_ref());
        bots.is_some_and(|bots| bots.values().any(|bot| self.event.actor.account.matches_name(bot)))
    }

    fn get_min_trust_level(&self, trigger: &Trigger) -> TrustLevel {
        let default = if self.delivery.source.is_code_host() { TrustLevel::Collaborator } else { TrustLevel::Member };
        trigger.get_min_author().unwrap_or(default)
    }

    /// Whether the event's actor counts as a member for a trigger that requires `min_level`.
    fn resolve_membership(&self, min_level: TrustLevel) -> Membership {
        use EventKind::*;
        let Event { actor, kind, .. } = self.event;
        if min_level == TrustLevel::Anyone {
            return Membership::Member;
        }
        let runs_code = matches!(kind, PrOpened | PrReadyForReview | PrUpdated | ChecksFailed | ChecksPassed);
        if runs_code && self.is_from_fork() {
            return Membership::Outsider;
        }
        if self.delivery.source.capabilities().uses_people_for_membership
            && self.config.find_person(&self.delivery.connection, &actor.account).is_some()
        {
            return Membership::Member;
        }
        // An event's trust level is a lower bound until a lookup has confirmed it.
        let is_confirmed = self.delivery.lookup.as_ref().is_some_and(|lookup| lookup.error.is_none());
        match actor.trust_level {
            Some(level) if level >= min_level => Membership::Member,
            Some(_) if is_confirmed => Membership::Outsider,
            Some(_) => Membership::Unknown,
            None => actor.membership,
        }
    }

    fn is_from_fork(&self) -> bool {
        self.event.ticket.as_ref().and_then(|ticket| ticket.code.as_ref()).is_some_and(|code| code.fork)
    }

    fn describe_outsider(&self, min_level: TrustLevel) -> String {
        let source = self.delivery.source;
        let cause = if self.is_from_fork() && self.event.comment.is_none() {
            "is working from a fork".to_owned()
        } else if source.is_code_host() {
            let level = self.event.actor.trust_level.unwrap_or(TrustLevel::Anyone);
            format!("has the trust level `{level}`, and the trigger's `min_author` is `{min_level}`")
        } else if source.capabilities().uses_people_for_membership {
            format!("has a {source} account that no `people` resource lists")
        } else {
            "is not a member".to_owned()
        };
        format!("{} {cause}; `min_author: anyone` would admit them.", self.get_actor_name())
    }
}
