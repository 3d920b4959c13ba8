//! Reading and writing a ticket's stored state.

use beckon_domain::delivery::Delivery;
use beckon_domain::event::Event;
use beckon_domain::id::TicketId;
use beckon_domain::matching::is_own_event;
use beckon_domain::playbook::task::Task;
use beckon_domain::ticket_state::TicketState;

use crate::Result;
use crate::storage::{Txn, keys};

pub async fn read_ticket_state(txn: &mut Txn<'_>, identity: &TicketId) -> Result<TicketState> {
    Ok(txn.get(keys::ticket_state_key(identity)).await?.unwrap_or_else(|| TicketState::new(identity)))
}

pub fn write_ticket_state(txn: &mut Txn<'_>, mut state: TicketState) {
    state.touched_at = txn.now;
    txn.put(&state);
}

/// The ticket's task, if it has not started.
pub async fn get_pending_task(txn: &mut Txn<'_>, state: &TicketState) -> Result<Option<Task>> {
    let Some(id) = state.task else { return Ok(None) };
    Ok(txn.get::<Task>(keys::task_key(id)).await?.filter(|task| task.state.is_pending()))
}

/// If one of Beckon's own writes caused `event`, links the event to that write.
pub async fn record_own_write_event(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event) -> Result<()> {
    if event.changed.is_empty() {
        return Ok(());
    }
    let mut state = read_ticket_state(txn, &event.get_ticket_id()).await?;
    let is_own = is_own_event(&*txn.load_config().await?, delivery, event, Some(&state));
    if is_own && state.record_own_write_event(event, delivery.received_at) {
        write_ticket_state(txn, state);
    }
    Ok(())
}
