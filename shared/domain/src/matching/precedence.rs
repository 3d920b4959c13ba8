//! Precedence between rules that match one event: a comment or a label is one request, however many rules match it.
//!
//! A mention rule takes a comment from plain comment rules, and only the first `decide` rule takes a request.

use super::MatchDecision;
use super::preconditions::TriggerMatch;
use crate::config::resources::ActionKind;
use crate::delivery::outcome::Reason;

/// What the rules that have been decided so far mean for the remaining ones. Mention rules are decided first.
#[derive(Default)]
pub(super) struct Precedence<'a> {
    /// The mention rule that took the comment.
    mention_rule: Option<&'a str>,
    /// The `decide` rule that took the request.
    decide_rule: Option<&'a str>,
    /// The decision for plain rules while it is unknown whether a mention rule takes the comment.
    pending_decision: Option<MatchDecision>,
}

impl<'a> Precedence<'a> {
    /// The decision that an earlier rule imposes on `matched`, if any.
    pub fn find_overriding_decision(&self, matched: &TriggerMatch<'_>) -> Option<MatchDecision> {
        if let Some(name) = self.mention_rule.filter(|_| !matched.is_mention) {
            let message = format!("Rule {name} took this comment, because mention rules have precedence.");
            return Some(MatchDecision::skip(Reason::CommentClaimed, message));
        }
        if let Some(name) = self.decide_rule.filter(|_| matched.rule.spec.action.kind == ActionKind::Decide) {
            return Some(MatchDecision::skip(Reason::CommentClaimed, format!("Rule {name} took this request.")));
        }
        self.pending_decision.as_ref().filter(|_| !matched.is_mention).cloned()
    }

    pub fn record_decision(&mut self, matched: &TriggerMatch<'a>, decision: &MatchDecision) {
        let blocks_plain_rules = matched.is_mention && !matched.rule.spec.shadow;
        match decision {
            MatchDecision::Start(_) | MatchDecision::Debounce(_) => self.record_claim(matched),
            MatchDecision::NeedsLookup if blocks_plain_rules => {
                self.pending_decision = Some(MatchDecision::NeedsLookup);
            }
            MatchDecision::NeedsLookup => {}
            MatchDecision::Skip(Reason::LookupFailed, _) if blocks_plain_rules => {
                self.pending_decision.get_or_insert_with(|| {
                    let name = &matched.rule.name;
                    let message = format!(
                        "Mention rule {name} has precedence if it matches this comment, and its lookup failed."
                    );
                    MatchDecision::skip(Reason::LookupFailed, message)
                });
            }
            MatchDecision::Skip(reason, _) => self.record_reason(matched, *reason),
        }
    }

    /// A held or debounced event keeps its comment, so that its re-evaluation fires the same rule alone. After a failed
    /// lookup it is unknown whether the rule matches at all.
    pub fn record_reason(&mut self, matched: &TriggerMatch<'a>, reason: Reason) {
        if reason.is_started() || (reason.allows_reevaluation() && reason != Reason::LookupFailed) {
            self.record_claim(matched);
        }
    }

    /// Records that the rule of `matched` has taken the comment or the request.
    pub fn record_claim(&mut self, matched: &TriggerMatch<'a>) {
        if matched.rule.spec.action.kind == ActionKind::Decide {
            self.decide_rule.get_or_insert(&matched.rule.name);
        }
        if matched.is_mention {
            self.mention_rule.get_or_insert(&matched.rule.name);
        }
    }
}
