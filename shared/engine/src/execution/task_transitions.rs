//! Submitting a playbook action, and writing a task, which starts its run once nothing blocks it.

use std::time::Duration;

use beckon_domain::config::Config;
use beckon_domain::config::resources::Overflow;
use beckon_domain::delivery::outcome::{Outcome, Reason, StartedWork};
use beckon_domain::playbook::assignment::{Assignment, PlaybookDraft};
use beckon_domain::playbook::task::{QueuePosition, Task};
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::report::lifecycle_event::build_task_data;
use beckon_domain::report::{ReportContext, Subject, draft_task_report};
use beckon_domain::states::TaskState;
use beckon_domain::ticket_state::TicketState;

use super::blockers::update_blockers;
use super::run_permits::{WaiterRank, check_full_guarded, try_acquire_permit, update_queue_position};
use super::run_transitions::{create_run, reconcile_run};
use crate::Result;
use crate::outbox::EffectKind;
use crate::reporting::lifecycle_events::emit_event;
use crate::reporting::reports::enqueue_reports;
use crate::storage::records::PermitWaiter;
use crate::storage::{IdSeries, Record, Txn, keys};
use crate::tickets::state::{read_ticket_state, write_ticket_state};

/// Executes a playbook action: starts a run, adds a task to the pool, or refreshes the ticket's existing task.
///
/// `reason` is the outcome's reason if something is started.
pub async fn submit_playbook(txn: &mut Txn<'_>, draft: PlaybookDraft, reason: Reason) -> Result<Outcome> {
    let rule = draft.assignment.origin.rule.clone().unwrap_or_default();
    let ticket_state = read_ticket_state(txn, &draft.assignment.ticket.identity()).await?;
    if let Some(run_id) = ticket_state.run {
        return Ok(Outcome::skipped(&rule, Reason::ActiveRun, format!("Run {run_id} is working on the ticket.")));
    }
    let existing_task = match ticket_state.task {
        Some(id) => txn.get::<Task>(keys::task_key(id)).await?,
        None => None,
    };
    let config = txn.load_config().await?;
    if reason == Reason::Matched
        && let Some(workspace) = draft.assignment.workspace.as_ref().and_then(|name| config.workspaces.get(name))
        && workspace.spec.overflow == Some(Overflow::Skip)
        && draft.hold_reason.is_none()
        && (existing_task.is_none() || draft.bypasses_pool)
        && check_full_guarded(txn, &workspace.name).await?
    {
        let message = format!("Workspace {} has reached its `max_runs`.", workspace.name);
        return Ok(Outcome::skipped(&rule, Reason::WorkspaceFull, message));
    }
    let Some(playbook) = draft.get_immediate_playbook().cloned() else {
        return submit_task(txn, draft, reason, ticket_state, existing_task).await;
    };
    let mut run = create_run(txn, &playbook, draft.assignment).await?;
    reconcile_run(txn, &mut run).await?;
    let message = format!("Started run {} of playbook {playbook}. {}", run.id, run.describe_wait().unwrap_or_default());
    let started = StartedWork { run: Some(run.id), ..StartedWork::default() };
    Ok(Outcome { rule, reason, message: message.trim_end().to_owned(), started })
}

async fn submit_task(
    txn: &mut Txn<'_>,
    draft: PlaybookDraft,
    mut reason: Reason,
    mut ticket_state: TicketState,
    existing_task: Option<Task>,
) -> Result<Outcome> {
    let rule = draft.assignment.origin.rule.clone().unwrap_or_default();
    let has_stale_links =
        draft.assignment.origin.delivery.is_some() && draft.assignment.seen_at < ticket_state.linked_at;
    let verb = if existing_task.is_some() { "Refreshed" } else { "Created" };
    let mut task = match existing_task {
        Some(task) if task.state.is_terminal() && !task.cancelled_by_ticket_close => {
            let message = format!("Task {} is {}; reopen it to work the ticket again.", task.id, task.state);
            return Ok(Outcome::skipped(&rule, Reason::TaskFinished, message));
        }
        Some(mut task) => {
            if !task.cancelled_by_ticket_close {
                reason = Reason::Refreshed;
            }
            task.refresh(draft);
            task
        }
        None => Task::new(txn.allocate_id(IdSeries::Task).await?, draft, txn.now),
    };
    if has_stale_links {
        request_ticket_refresh(txn, &mut task);
    }
    if reason != Reason::Refreshed {
        ticket_state.task = Some(task.id);
        ticket_state.resolved = false;
        write_ticket_state(txn, ticket_state);
    }
    reconcile_task(txn, &mut task).await?;
    let run_id = task.run.filter(|_| !task.state.is_pending());
    let status = match run_id {
        Some(run_id) => format!("It started run {run_id}."),
        None => task.describe_wait().unwrap_or_default(),
    };
    let started = StartedWork { task: Some(task.id), run: run_id, ..StartedWork::default() };
    Ok(Outcome { rule, reason, message: format!("{verb} task {}. {status}", task.id), started })
}

/// Whether [`submit_playbook`] would find an existing task, and so start nothing new.
pub async fn is_refresh(txn: &mut Txn<'_>, draft: &PlaybookDraft) -> Result<bool> {
    let ticket_state = read_ticket_state(txn, &draft.assignment.ticket.identity()).await?;
    let Some(id) = ticket_state.task.filter(|_| draft.get_immediate_playbook().is_none()) else { return Ok(false) };
    Ok(txn.get::<Task>(keys::task_key(id)).await?.is_some_and(|task| !task.cancelled_by_ticket_close))
}

/// Increments `task.pending_refresh_count` and enqueues a ticket refresh. The task cannot start until the count is 0.
pub fn request_ticket_refresh(txn: &mut Txn<'_>, task: &mut Task) {
    task.pending_refresh_count += 1;
    txn.add_effect(EffectKind::RefreshTask { task: task.id }, Duration::ZERO);
}

/// Writes `task`, and starts its run if it is approved and unblocked and gets a run permit.
pub async fn reconcile_task(txn: &mut Txn<'_>, task: &mut Task) -> Result<()> {
    reconcile_task_with_rank(txn, task, WaiterRank::Other).await
}

pub async fn reconcile_task_with_rank(txn: &mut Txn<'_>, task: &mut Task, rank: WaiterRank) -> Result<()> {
    let config = txn.load_config().await?;
    let ready_playbook = find_ready_playbook(txn, &config, task).await?;
    let workspace = task.assignment.workspace.clone();
    // A task that has moved to another workspace is not the head of that workspace's wait queue.
    let has_moved = task.queue_position.as_ref().map(|position| &position.workspace) != workspace.as_ref();
    let rank = if has_moved { WaiterRank::Other } else { rank };
    let has_permit = ready_playbook.is_some() && try_acquire_permit(txn, workspace.as_ref(), rank).await?;
    let position = workspace
        .filter(|_| ready_playbook.is_some() && !has_permit)
        .map(|workspace| QueuePosition { workspace, rank: task.get_sort_key() });
    let previous_position = std::mem::replace(&mut task.queue_position, position.clone());
    update_queue_position(txn, PermitWaiter::Task(task.id), previous_position, position);

    emit_notifications(txn, &config, task).await?;
    txn.put(task);
    txn.require_unchanged(task.key());
    if let Some(playbook) = ready_playbook.filter(|_| has_permit) {
        let mut run = create_run(txn, &playbook, task.assignment.clone()).await?;
        run.task = Some(task.id);
        run.has_permit = true;
        task.run = Some(run.id);
        txn.put(task);
        reconcile_run(txn, &mut run).await?;
        task.on_run_changed(&run, txn.now);
    }
    Ok(())
}

/// Updates a pending task from `config` and its blockers. Returns its playbook if it needs only a permit to start.
async fn find_ready_playbook(txn: &mut Txn<'_>, config: &Config, task: &mut Task) -> Result<Option<String>> {
    if !task.state.is_pending() {
        return Ok(None);
    }
    let identity = task.assignment.ticket.identity();
    task.apply_config(config);
    update_blockers(txn, task).await?;
    let has_active_run = read_ticket_state(txn, &identity).await?.run.is_some();
    // Together with the condition on the task, this makes the commit conflict with the end of a run on the ticket.
    txn.require_unchanged(keys::ticket_state_key(&identity));
    Ok(task.get_ready_playbook().filter(|_| !has_active_run).cloned())
}

/// Compares `task` with its stored version, so it must be called before `task` is written.
async fn emit_notifications(txn: &mut Txn<'_>, config: &Config, task: &Task) -> Result<()> {
    let previous_state = txn.get::<Task>(task.key()).await?.map(|previous| previous.state);
    let Assignment { ticket, origin, workspace, .. } = &task.assignment;
    // A task that ends before it starts has no run to report to the requester.
    if task.state.is_terminal()
        && previous_state.is_some_and(|state| state.is_pending())
        && let Some(request) = &origin.user_request
    {
        let context = ReportContext {
            subject: Subject::Request(request.request),
            sequence: 1,
            ticket: Some(ticket),
            origin,
            workspace: workspace.as_ref(),
        };
        enqueue_reports(txn, config, &context, [draft_task_report(task, config)]);
    }
    if task.state == TaskState::NeedsApproval && previous_state != Some(task.state) {
        emit_event(txn, Topic::TaskNeedsApproval, || build_task_data(task)).await?;
    }
    Ok(())
}
