//! Applies the account's daily cap on starts, and each ticket's share of it, to rule decisions.

use super::{MatchDecision, RuleDecision};
use crate::delivery::daily_starts::get_ticket_cap;
use crate::delivery::outcome::Reason;
use crate::ticket::Ticket;
use crate::util::text::to_single_line;

pub fn count_starts(decisions: &[RuleDecision]) -> u64 {
    decisions.iter().filter(|decided| decided.decision.counts_toward_daily_cap()).count() as u64
}

/// Holds the starts after the first `permits` with the reason `daily_cap`. Returns the number of permits used.
pub fn apply_daily_cap(decisions: &mut [RuleDecision], permits: u64, daily_cap: Option<u32>) -> u64 {
    hold_excess_starts(decisions, permits, || {
        MatchDecision::skip(Reason::DailyCap, format_daily_cap_message(daily_cap))
    })
}

/// The message of an outcome with [`Reason::DailyCap`].
pub fn format_daily_cap_message(daily_cap: Option<u32>) -> String {
    format!("The daily cap of {} starts was reached.", daily_cap.unwrap_or_default())
}

/// Holds the starts after the first `remaining` with the reason `ticket_cap`.
pub fn apply_ticket_cap(decisions: &mut [RuleDecision], remaining: u64, ticket: &Ticket, daily_cap: u32) {
    hold_excess_starts(decisions, remaining, || {
        let key = to_single_line(&ticket.key, 100);
        let limit = get_ticket_cap(daily_cap);
        let message = format!("Ticket {key} has used its share of the daily cap: {limit} of {daily_cap} starts.");
        MatchDecision::skip(Reason::TicketCap, message)
    });
}

/// Returns the number of starts that are kept.
fn hold_excess_starts(decisions: &mut [RuleDecision], limit: u64, build_skip: impl Fn() -> MatchDecision) -> u64 {
    let mut kept_count = 0;
    for decided in decisions.iter_mut().filter(|decided| decided.decision.counts_toward_daily_cap()) {
        if kept_count < limit {
            kept_count += 1;
        } else {
            decided.decision = build_skip();
        }
    }
    kept_count
}
