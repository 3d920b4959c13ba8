//! The consequences of a ticket closing, reopening or changing its links, which do not depend on any rule.

use std::time::Duration;

use beckon_domain::delivery::Delivery;
use beckon_domain::event::Event;
use beckon_domain::matching::is_own_event;
use beckon_domain::ticket::Field;
use beckon_domain::ticket_state::KnownStatus;

use super::cancellation::cancel_ticket_work;
use super::task_transitions::{reconcile_task, request_ticket_refresh};
use crate::Result;
use crate::outbox::EffectKind;
use crate::storage::Txn;
use crate::tickets::state::{get_pending_task, read_ticket_state, write_ticket_state};

/// Applies an event for which [`Event::affects_active_work`] is true. Idempotent.
pub async fn apply_ticket_event(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event) -> Result<()> {
    let Some(ticket) = &event.ticket else { return Ok(()) };
    let identity = ticket.identity();
    let event_time = event.at.unwrap_or(delivery.received_at);
    let mut state = read_ticket_state(txn, &identity).await?;
    let has_new_status = event.has_changed_field("status")
        && !ticket.is_missing(Field::Status)
        && state.record_status(KnownStatus { closed: ticket.closed, changed_at: event_time });
    let was_closed = has_new_status && ticket.closed;
    let is_own = is_own_event(&*txn.load_config().await?, delivery, event, Some(&state));
    let has_new_links = event.has_changed_field("link") && event_time > state.linked_at;
    if has_new_links {
        state.linked_at = event_time;
    }
    if was_closed && !is_own {
        state.reopened = false;
    }
    if has_new_status || has_new_links {
        write_ticket_state(txn, state.clone());
    }
    if let Some(mut task) = get_pending_task(txn, &state).await? {
        if was_closed {
            task.on_ticket_closed(txn.now);
        } else if ticket.is_missing(Field::Blockers) || event_time < state.linked_at {
            request_ticket_refresh(txn, &mut task);
        } else {
            task.update_ticket(ticket, event_time, delivery.has_payload.then_some(&delivery.id));
        }
        reconcile_task(txn, &mut task).await?;
    }
    if was_closed {
        txn.add_effect(EffectKind::UnblockDependents { ticket: identity, after: None }, Duration::ZERO);
        if !is_own {
            cancel_ticket_work(txn, delivery, event).await?;
        }
    }
    Ok(())
}
