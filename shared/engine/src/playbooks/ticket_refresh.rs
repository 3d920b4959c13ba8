//! Fetching a pending task's ticket from its tracker, and updating the task from it.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::event::Event;
use beckon_domain::id::TaskId;
use beckon_domain::playbook::task::Task;
use beckon_domain::ticket::Ticket;
use beckon_domain::ticket_state::KnownStatus;
use beckon_sources::CallError;

use crate::execution::task_transitions::reconcile_task;
use crate::format::to_json;
use crate::outbox::EffectKind;
use crate::providers::{CallLimiter, ProviderClients};
use crate::storage::{Db, Record, Txn, keys};
use crate::tickets::state::{read_ticket_state, write_ticket_state};
use crate::{Error, Result};

/// A ticket as its tracker returned it.
struct FetchedTicket {
    ticket: Ticket,
    /// The payload with its full text, if `ticket` was truncated.
    payload_id: Option<String>,
}

pub struct TicketRefresher {
    pub(crate) db: Db,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
}

impl TicketRefresher {
    /// Refreshes a task after an event with missing or outdated links. A retryable error fails the effect.
    pub async fn refresh_task(&self, id: TaskId) -> Result<()> {
        let Some(task) = self.db.get::<Task>(keys::task_key(id)).await? else { return Ok(()) };
        match self.fetch_ticket(&task).await {
            Err(error) if error.is_retryable() => Err(error),
            fetched => self.apply_fetched_ticket(&task, fetched.unwrap_or_default()).await,
        }
    }

    /// Refreshes a task that has waited, because a webhook may have been lost meanwhile. If the tracker fails, the task
    /// keeps its stored ticket.
    pub async fn refresh_before_start(&self, id: TaskId, is_about_to_start: impl Fn(&Task) -> bool) -> Result<()> {
        let Some(task) = self.db.get::<Task>(keys::task_key(id)).await?.filter(is_about_to_start) else {
            return Ok(());
        };
        let fetched = self.fetch_ticket(&task).await.unwrap_or_else(|error| {
            tracing::warn!(task = %id, %error, "could not refresh the task's ticket");
            None
        });
        self.apply_fetched_ticket(&task, fetched).await
    }

    async fn fetch_ticket(&self, task: &Task) -> Result<Option<FetchedTicket>> {
        let config = self.db.load_config().await?;
        let stored = &task.assignment.ticket;
        let connection = config.find_writer_connection(&stored.site, stored.connection.as_ref());
        let Some(saved) = connection.filter(|_| task.state.is_pending()) else { return Ok(None) };
        let Some(tracker) = self.clients.create_tracker_client(&saved.name, &saved.spec).await? else {
            return Ok(None);
        };
        let original = match self.call_limiter.call_destination(&saved.name, tracker.get_ticket(stored.into())).await {
            Err(Error::Provider(CallError::NotFound(_))) => return Ok(None),
            result => result?,
        };
        let mut ticket = original.clone();
        let payload_id = ticket.truncate_text().then(|| keys::task_payload_id(task.id));
        if let Some(id) = &payload_id {
            let event = Event { ticket: Some(original), ..Event::default() };
            self.db.blobs().put(&keys::payload_blob_name(id), to_json(&event).into()).await?;
        }
        Ok(Some(FetchedTicket { ticket, payload_id }))
    }

    /// `before_fetch` is the task as it was read before the fetch. Refreshes requested since then stay pending.
    async fn apply_fetched_ticket(&self, before_fetch: &Task, fetched: Option<FetchedTicket>) -> Result<()> {
        self.db
            .transact(async |txn| {
                let task = txn.get::<Task>(before_fetch.key()).await?;
                let Some(mut task) = task.filter(|task| task.state.is_pending()) else { return Ok(()) };
                if task.pending_refresh_count == before_fetch.pending_refresh_count {
                    task.pending_refresh_count = 0;
                }
                if let Some(fetched) = &fetched {
                    update_task_ticket(txn, &mut task, fetched).await?;
                }
                reconcile_task(txn, &mut task).await
            })
            .await
    }
}

/// Also closes the ticket's stored state, if the event for its closing was missed.
async fn update_task_ticket(txn: &mut Txn<'_>, task: &mut Task, fetched: &FetchedTicket) -> Result<()> {
    let identity = fetched.ticket.identity();
    let seen_at = task.assignment.seen_at;
    let mut state = read_ticket_state(txn, &identity).await?;
    let KnownStatus { closed: was_closed, changed_at } = state.status.unwrap_or_default();
    if fetched.ticket.closed && !was_closed && !task.assignment.ticket.closed && !state.reopened {
        state.record_status(KnownStatus { closed: true, changed_at: changed_at.max(seen_at) });
        write_ticket_state(txn, state);
        txn.add_effect(EffectKind::UnblockDependents { ticket: identity, after: None }, Duration::ZERO);
        task.on_ticket_closed(txn.now);
    }
    task.update_ticket(&fetched.ticket, seen_at, fetched.payload_id.as_deref());
    Ok(())
}
