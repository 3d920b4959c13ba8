//! `beckon why`: explains why each rule did or did not fire on a ticket's events.

use anyhow::Result;
use beckon_api_types::connections::ConnectionStatus;
use beckon_api_types::diagnostics::{DeliveryExplanation, ExplainQuery, TicketExplanation};
use beckon_domain::authoring::explanation::{MatchStatus, RuleExplanation};
use clap::Args;

use super::pull_requests::format_pull_request_state;
use crate::api_context::ApiContext;
use crate::output::cells::format_optional;

#[derive(Args)]
pub struct WhyArgs {
    /// Ticket URL or key, or delivery id
    subject: String,
}

pub async fn run(api: &ApiContext, WhyArgs { subject }: WhyArgs) -> Result<()> {
    let call = api.client.explain_ticket(&ExplainQuery { about: subject.clone() });
    api.send_and_print(call, |explanation| format_ticket_explanation(&subject, explanation)).await
}

fn format_ticket_explanation(
    subject: &str,
    TicketExplanation { events, more, pull_requests, connections }: &TicketExplanation,
) -> String {
    let mut text = String::new();
    if events.is_empty() {
        text += &format!("No event about {subject} is on record.\n\n");
    } else if *more {
        text += "These are its latest events; `beckon deliveries list --ticket` lists the rest.\n\n";
    }
    text.extend(events.iter().map(format_delivery));
    text.extend(pull_requests.iter().map(|pull_request| format_pull_request_state(pull_request) + "\n"));
    text.extend(connections.iter().map(|(name, status)| format_connection_status(name, status)));
    if events.is_empty() && connections.is_empty() {
        text += "No source is connected.";
    } else if events.is_empty() {
        text += "Check that the provider's webhook or app covers the ticket's project or repository, and this kind of \
                 event.";
    }
    text
}

fn format_delivery(explanation: &DeliveryExplanation) -> String {
    let DeliveryExplanation { delivery, received_at, connection, note, unlisted, .. } = explanation;
    let kind = format_optional(explanation.event);
    let ticket = format_optional(explanation.ticket.as_ref());
    let mut text = format!("{received_at} {kind} {ticket}");
    if let Some(actor) = explanation.actor.as_ref().filter(|actor| !actor.is_empty()) {
        text += &format!(" by {actor}");
    }
    text += &format!(", through {connection} (delivery {delivery})\n");
    text += &format_explanations(&explanation.explanations);
    if let Some(note) = note {
        text += &format!("  {note}\n");
    }
    if *unlisted > 0 {
        text += &format!("  {unlisted} more rules did not match.\n");
    }
    text + "\n"
}

/// One indented line for each rule, followed by its notes.
pub fn format_explanations(explanations: &[RuleExplanation]) -> String {
    let mut text = String::new();
    for RuleExplanation { rule, finding, reason, message, notes, .. } in explanations {
        let status = if *finding == MatchStatus::Inactive { "was off" } else { finding.as_str() };
        text += &match reason.filter(|_| *finding != MatchStatus::Fires) {
            Some(reason) => format!("  {rule} {status} ({reason}): {message}\n"),
            None => format!("  {rule} {status}: {message}\n"),
        };
        for note in notes {
            text += &format!("      {note}\n");
        }
    }
    text
}

fn format_connection_status(name: &str, status: &ConnectionStatus) -> String {
    let mut text = format!("Connection {name} is {}.", status.health);
    text += &match &status.last_event {
        Some(event) => format!(" Its last event was received at {}.", event.at),
        None => " It has received no event.".to_owned(),
    };
    if let Some(rejection) = &status.last_rejection {
        text += &format!(" A webhook was rejected at {}: {}.", rejection.at, rejection.reason);
    }
    if let Some(error) = &status.error {
        text += &format!(" Error: {error}");
    }
    text + "\n"
}
