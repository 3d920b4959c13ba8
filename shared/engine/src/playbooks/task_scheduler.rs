//! The effects that start waiting tasks and runs, when a run permit is released or a blocking ticket is resolved.

use std::sync::Arc;

use beckon_domain::config::Config;
use beckon_domain::id::{TaskId, TicketId};
use beckon_domain::playbook::run::Run;
use beckon_domain::playbook::task::Task;
use beckon_domain::states::TaskState;

use super::TicketRefresher;
use crate::Result;
use crate::execution::run_permits::{WaiterRank, get_wait_queue_head, is_workspace_full};
use crate::execution::run_transitions::reconcile_run_with_rank;
use crate::execution::task_transitions::{reconcile_task, reconcile_task_with_rank};
use crate::outbox::EffectKind;
use crate::ports::Range;
use crate::storage::records::{Dependent, PermitWaiter};
use crate::storage::{Db, Record, Txn, keys};

/// The steps of one [`EffectKind::GrantRunPermits`] before it schedules another. Starting a task takes two steps.
const MAX_STEPS_PER_EFFECT: usize = 20;
/// The dependents of one [`EffectKind::UnblockDependents`] before it schedules another.
const DEPENDENT_BATCH_SIZE: usize = 100;

enum GrantStep {
    /// The wait queue is empty or the workspace is full.
    Finished,
    /// The head of the wait queue is a task whose ticket must be refreshed first, outside the transaction.
    NeedsRefresh {
        task_id: TaskId,
        config: Arc<Config>,
    },
    Advanced,
}

pub struct TaskScheduler {
    pub(crate) db: Db,
    pub(crate) ticket_refresher: Arc<TicketRefresher>,
}

impl TaskScheduler {
    /// Grants free permits to the head of the workspace's wait queue. The cost does not depend on the queue's length.
    pub async fn grant_run_permits(&self, workspace: &str) -> Result<()> {
        let mut refreshed_task_id = None;
        let mut txn = self.db.begin();
        for _ in 0..MAX_STEPS_PER_EFFECT {
            txn = match txn.run(async |txn| grant_next_permit(txn, workspace, refreshed_task_id).await).await? {
                GrantStep::Finished => return Ok(()),
                GrantStep::NeedsRefresh { task_id, config } => {
                    self.ticket_refresher.refresh_before_start(task_id, |_| true).await?;
                    refreshed_task_id = Some(task_id);
                    self.db.begin().with_config(&config)
                }
                GrantStep::Advanced => self.db.begin(),
            };
        }
        self.db.schedule_effect(EffectKind::GrantRunPermits { workspace: workspace.to_owned() }).await
    }

    /// Re-evaluates the tasks that `ticket` was blocking, starting past the sort key `after`.
    pub async fn unblock_dependents(&self, ticket: &TicketId, after: Option<String>) -> Result<()> {
        let range = Range {
            prefix: keys::DEPENDENT_PREFIX.to_owned(),
            after,
            ..Range::new(keys::ticket_partition(ticket), DEPENDENT_BATCH_SIZE)
        };
        let dependents: Vec<Dependent> = self.db.range(range).await?;
        let mut ranked_dependents = Vec::new();
        for dependent in &dependents {
            let task = self.db.get::<Task>(keys::task_key(dependent.task)).await?;
            ranked_dependents.push((task.map(|task| task.get_sort_key()), dependent));
        }
        // There may be fewer permits than tasks, so the task with the highest priority goes first.
        ranked_dependents.sort_by(|(a, _), (b, _)| a.cmp(b));
        for (_, dependent) in ranked_dependents {
            let has_one_blocker =
                |task: &Task| task.state == TaskState::Waiting && task.list_open_blockers().count() == 1;
            self.ticket_refresher.refresh_before_start(dependent.task, has_one_blocker).await?;
            self.db.transact(async |txn| reconcile_dependent(txn, dependent).await).await?;
        }
        let Some(last) = dependents.get(DEPENDENT_BATCH_SIZE - 1) else { return Ok(()) };
        let after = Some(last.key().sort);
        self.db.schedule_effect(EffectKind::UnblockDependents { ticket: ticket.to_owned(), after }).await
    }
}

async fn grant_next_permit(txn: &mut Txn<'_>, workspace: &str, refreshed_task_id: Option<TaskId>) -> Result<GrantStep> {
    let Some(head) = get_wait_queue_head(txn.db(), workspace).await? else { return Ok(GrantStep::Finished) };
    if is_workspace_full(txn, workspace).await? {
        return Ok(GrantStep::Finished);
    }
    match head.waiter {
        PermitWaiter::Task(task_id) if refreshed_task_id != Some(task_id) => {
            return Ok(GrantStep::NeedsRefresh { task_id, config: txn.load_config().await? });
        }
        PermitWaiter::Task(id) => match txn.get::<Task>(keys::task_key(id)).await? {
            Some(mut task) => reconcile_task_with_rank(txn, &mut task, WaiterRank::Head).await?,
            None => txn.delete(head.key()),
        },
        PermitWaiter::Run(id) => match txn.get::<Run>(keys::run_key(id)).await? {
            Some(mut run) => reconcile_run_with_rank(txn, &mut run, WaiterRank::Head).await?,
            None => txn.delete(head.key()),
        },
    }
    Ok(GrantStep::Advanced)
}

/// Reconciles the dependent task, and deletes `dependent` if its ticket no longer blocks that task.
async fn reconcile_dependent(txn: &mut Txn<'_>, dependent: &Dependent) -> Result<()> {
    let mut task = txn.get::<Task>(keys::task_key(dependent.task)).await?;
    if let Some(task) = task.as_mut().filter(|task| task.state.is_pending()) {
        reconcile_task(txn, task).await?;
    }
    if !task.is_some_and(|task| task.list_open_blockers().any(|blocker| blocker.ticket == dependent.ticket)) {
        txn.delete(dependent.key());
    }
    Ok(())
}
