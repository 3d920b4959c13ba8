//! Cancelling a ticket's work when it closes, or when its agent session is stopped.
//!
//! Its run or task is cancelled in the event's commit, and its other jobs by an effect. The ticket's state records the
//! cancellation, so a job that the effect cannot find is cancelled when a runner would lease it.

use std::time::Duration;

use beckon_domain::delivery::Delivery;
use beckon_domain::event::Event;
use beckon_domain::job::Job;
use beckon_domain::playbook::run::{Run, TicketClosure};
use beckon_domain::playbook::task::Task;
use beckon_domain::providers::EventKind;
use beckon_domain::ticket_state::cancellation::{Cancellation, Cutoff, is_job_cancelled};

use super::run_transitions::reconcile_run;
use super::task_transitions::reconcile_task;
use crate::Result;
use crate::outbox::{EffectKind, TicketJobCancellation};
use crate::storage::{Record, Txn, keys};
use crate::tickets::state::{get_pending_task, read_ticket_state, write_ticket_state};

/// Cancels the waiting work on the event's ticket. A stop, or a ticket that was cancelled, also cancels running work that was
/// requested before it.
pub async fn cancel_ticket_work(txn: &mut Txn<'_>, delivery: &Delivery, event: &Event) -> Result<()> {
    let is_stop = event.kind == EventKind::Stop;
    let is_ticket_cancelled = event.ticket.as_ref().is_some_and(|ticket| ticket.cancelled);
    let cancellation = Cancellation::new(delivery, event, txn.now);
    let cutoff = cancellation.cutoff.clone();
    let mut state = read_ticket_state(txn, &event.get_ticket_id()).await?;
    if is_stop {
        state.last_stop = Some(cancellation);
    } else {
        state.last_closing = Some(cancellation);
    }
    write_ticket_state(txn, state.clone());

    if let Some(id) = state.run
        && let Some(mut run) = txn.get::<Run>(keys::run_key(id)).await?
    {
        if !is_stop {
            let is_abandoned = is_ticket_cancelled || event.kind == EventKind::PrClosed;
            run.on_ticket_closed(
                if is_abandoned { TicketClosure::Cancelled } else { TicketClosure::Completed },
                txn.now,
            );
        } else if is_run_covered(txn, &cutoff, &run).await? {
            // This fails only if the run has already ended.
            _ = run.cancel(txn.now);
        }
        reconcile_run(txn, &mut run).await?;
    } else if is_stop
        && let Some(mut task) = get_pending_task(txn, &state).await?
        && cutoff.covers_work(&task.assignment.origin, task.created_at)
    {
        task.cancel(txn.now)?;
        reconcile_task(txn, &mut task).await?;
    }
    let job_cancellation = TicketJobCancellation {
        ticket_identity: event.get_ticket_id(),
        ticket_key: event.ticket.as_ref().map(|ticket| ticket.key.clone()).unwrap_or_default(),
        cutoff,
        includes_running_jobs: is_stop || is_ticket_cancelled,
    };
    txn.add_effect(EffectKind::CancelTicketJobs(job_cancellation), Duration::ZERO);
    Ok(())
}

/// A task's run counts as requested when the task was created.
async fn is_run_covered(txn: &mut Txn<'_>, cutoff: &Cutoff, run: &Run) -> Result<bool> {
    let task = match run.task {
        Some(id) => txn.get::<Task>(keys::task_key(id)).await?,
        None => None,
    };
    Ok(cutoff.covers_work(&run.assignment.origin, task.map_or(run.created_at, |task| task.created_at)))
}

/// Whether a cancellation of its ticket applies to `job`, which is being leased, and has not reached it.
pub async fn is_cancelled_at_lease(txn: &mut Txn<'_>, job: &Job) -> Result<bool> {
    let Some(ticket) = job.spec.ticket.as_ref().filter(|_| job.spec.run_step.is_none()) else { return Ok(false) };
    let state = read_ticket_state(txn, &ticket.identity()).await?;
    if state.session.is_some() {
        // A concurrent stop either makes this commit conflict or finds the job among the ticket's leases.
        txn.require_unchanged(state.key());
    }
    Ok(is_job_cancelled(&state, job))
}
