//! A tracker's agent sessions: acknowledging their events, reporting that nothing started, and stopping work.
//!
//! The tracker shows a session as unresponsive after ten seconds with no activity, so it is acknowledged before any
//! lookup.

use std::time::Duration;

use beckon_domain::delivery::outcome::Reason;
use beckon_domain::delivery::{Delivery, DeliveryState};
use beckon_domain::event::Event;
use beckon_domain::providers::EventKind;
use beckon_domain::ticket_state::cancellation::{StopAuthorization, authorize_stop, is_stop_applied};
use beckon_domain::ticket_state::{AgentSessionRef, TicketState};
use beckon_sources::traits::AgentActivityKind;

use super::cancellation::cancel_ticket_work;
use crate::Result;
use crate::outbox::EffectKind;
use crate::storage::Txn;
use crate::tickets::state::{read_ticket_state, write_ticket_state};

/// Does nothing if `event` has no session.
fn enqueue_activity(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event, kind: AgentActivityKind, text: &str) {
    let Some(session) = event.session.clone() else { return };
    let effect = EffectKind::PostSessionActivity {
        connection: delivery.connection.clone(),
        session,
        kind,
        text: text.to_owned(),
        reference: format!("{} {kind}", event.key),
    };
    txn.add_effect(effect, Duration::ZERO);
}

/// For the first evaluation of an event.
pub async fn acknowledge_session(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event) -> Result<()> {
    record_session(txn, event).await?;
    enqueue_activity(txn, delivery, event, AgentActivityKind::Thought, "Looking into it.");
    Ok(())
}

/// Routes the ticket's future reports to the event's session.
async fn record_session(txn: &mut Txn<'_>, event: &Event) -> Result<()> {
    let Some(session) = event.session.clone() else { return Ok(()) };
    let state = read_ticket_state(txn, &event.get_ticket_id()).await?;
    let session = Some(AgentSessionRef { id: session, last_active_at: txn.now });
    write_ticket_state(txn, TicketState { session, ..state });
    Ok(())
}

/// Cancels the ticket's work, once per stop event. Returns whether its sender has to be looked up first.
pub async fn apply_stop(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event) -> Result<bool> {
    if is_stop_applied(&read_ticket_state(txn, &event.get_ticket_id()).await?, event) {
        return Ok(false);
    }
    match authorize_stop(&*txn.load_config().await?, delivery, event) {
        StopAuthorization::NeedsLookup => return Ok(true),
        StopAuthorization::Refused(message) => {
            enqueue_activity(txn, delivery, event, AgentActivityKind::Error, &message);
        }
        StopAuthorization::Allowed => {
            record_session(txn, event).await?;
            cancel_ticket_work(txn, delivery, event).await?;
            enqueue_activity(txn, delivery, event, AgentActivityKind::Response, "Stopped.");
        }
    }
    Ok(false)
}

/// Notifies the session that its task is waiting, or that nothing started. Called once every rule has been evaluated.
/// `has_started_work` includes work that another copy of the event started.
pub fn report_match_result(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event, has_started_work: bool) {
    let outcomes = &delivery.outcomes;
    if let Some(outcome) =
        outcomes.iter().find(|outcome| outcome.started.task.is_some() && outcome.started.run.is_none())
    {
        return enqueue_activity(txn, delivery, event, AgentActivityKind::Response, &outcome.message);
    }
    let is_final = matches!(delivery.state, DeliveryState::Unmatched | DeliveryState::Skipped);
    let has_other_response = event.kind == EventKind::Stop
        || outcomes
            .iter()
            .any(|outcome| matches!(outcome.reason, Reason::Debounced | Reason::ActiveRun | Reason::Stopped));
    if is_final && !has_started_work && !has_other_response {
        let reason = outcomes.first().map_or("No rule matches this.", |outcome| &outcome.message);
        enqueue_activity(txn, delivery, event, AgentActivityKind::Error, &format!("Nothing was started. {reason}"));
    }
}
