//! Admin operations on tasks: list, approve, assign, prioritise, block, unblock and cancel.

use std::sync::Arc;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::playbooks::{CancelTasksResult, TaskSelection, TaskView};
use beckon_domain::Time;
use beckon_domain::config::resources::Playbook;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::id::TaskId;
use beckon_domain::playbook::InvalidTransition;
use beckon_domain::playbook::task::{PRIORITY_RANGE, Task};
use beckon_domain::states::TaskState;
use beckon_domain::util::text;
use beckon_domain::util::validation::{require, require_value};
use futures::future::join_all;

use super::{RunService, TicketRefresher};
use crate::caller::Caller;
use crate::execution::blockers::find_cycle;
use crate::execution::task_transitions::reconcile_task;
use crate::storage::pagination::QueryPlan;
use crate::storage::records::BlockerEditCounter;
use crate::storage::{Db, Partition, Record, Txn, decode, keys};
use crate::tickets::TicketResolver;
use crate::tickets::state::{read_ticket_state, write_ticket_state};
use crate::{Error, Result};

const MAX_BULK_CANCEL_COUNT: usize = 500;
const MAX_CONCURRENT_CANCELLATIONS: usize = 25;

pub struct TaskService {
    pub(crate) db: Db,
    pub(crate) runs: Arc<RunService>,
    pub(crate) ticket_resolver: Arc<TicketResolver>,
    pub(crate) ticket_refresher: Arc<TicketRefresher>,
}

impl TaskService {
    pub async fn get_task(&self, id: TaskId) -> Result<TaskView> {
        Ok(self.db.require_record::<Task>(Partition::Task, "task", &keys::format_id(id)).await?.into())
    }

    pub async fn list_tasks(&self, query: &ListQuery) -> Result<Page<TaskView>> {
        let state = query.parse_state(TaskState::ALL)?;
        let to_view = |task: Task| state.is_none_or(|state| task.state == state).then(|| task.into());
        self.db.read_page(&QueryPlan::from_query(Partition::Task, query), query, to_view).await
    }

    /// Commits `change` together with `audit_entry`.
    pub async fn change_task(
        &self,
        id: TaskId,
        audit_entry: &AuditEntry,
        change: impl Fn(&mut Task, Time) -> Result<(), InvalidTransition>,
    ) -> Result<TaskView> {
        self.db
            .transact(async |txn| {
                let mut task = require_task(txn, id).await?;
                let was_terminal = task.state.is_terminal();
                change(&mut task, txn.now)?;
                if was_terminal && !task.state.is_terminal() {
                    let mut ticket_state = read_ticket_state(txn, &task.assignment.ticket.identity()).await?;
                    ticket_state.reopened |= ticket_state.resolved;
                    ticket_state.resolved = false;
                    write_ticket_state(txn, ticket_state);
                    task.run = None;
                }
                write_audited_task(txn, task, audit_entry).await
            })
            .await
    }

    pub async fn approve_task(&self, id: TaskId, audit_entry: &AuditEntry) -> Result<TaskView> {
        let previous_state = self.get_task(id).await?.state;
        self.ticket_refresher.refresh_before_start(id, |_| true).await?;
        match self.change_task(id, audit_entry, |task, _| task.approve()).await {
            // The task needed no approval, and the refresh has started it.
            Err(Error::Conflict(_)) if previous_state == TaskState::Waiting => self.get_task(id).await,
            result => result,
        }
    }

    pub async fn assign_playbook(&self, id: TaskId, audit_entry: &AuditEntry, playbook: &str) -> Result<TaskView> {
        self.db.load_config().await?.find::<Playbook>("playbook", playbook)?;
        self.change_task(id, audit_entry, |task, _| task.assign_playbook(playbook)).await
    }

    pub async fn set_task_priority(&self, id: TaskId, audit_entry: &AuditEntry, priority: i32) -> Result<TaskView> {
        let problem = format!("use {} to {}", PRIORITY_RANGE.start(), PRIORITY_RANGE.end());
        require_value(PRIORITY_RANGE.contains(&priority), "priority", priority, &problem)?;
        let set_priority = |task: &mut Task, _| {
            task.priority = priority;
            Ok(())
        };
        self.change_task(id, audit_entry, set_priority).await
    }

    /// `reference` is the blocking ticket's key or URL.
    pub async fn block_task(&self, id: TaskId, audit_entry: &AuditEntry, reference: &str) -> Result<TaskView> {
        let ticket = self.ticket_resolver.find_ticket(&*self.db.load_config().await?, reference).await?;
        self.db
            .transact(async |txn| {
                let mut task = require_task(txn, id).await?;
                let BlockerEditCounter(count) = txn.get(BlockerEditCounter::default().key()).await?.unwrap_or_default();
                txn.put(&BlockerEditCounter(count + 1));
                task.add_blocker(&ticket)?;
                // Only a cycle through the new blocker is an error.
                let mut with_new_blocker_only = task.clone();
                for blocker in &mut with_new_blocker_only.blockers {
                    blocker.open = blocker.ticket == ticket.identity();
                }
                if let Some(cycle) = find_cycle(txn, &with_new_blocker_only).await? {
                    let path = cycle.join(" → ");
                    return Err(Error::Conflict(format!("that would make a cycle, each waiting for the next: {path}")));
                }
                write_audited_task(txn, task, audit_entry).await
            })
            .await
    }

    pub async fn unblock_task(&self, id: TaskId, audit_entry: &AuditEntry, reference: &str) -> Result<TaskView> {
        let ticket_key = reference.trim().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        self.change_task(id, audit_entry, |task, _| task.remove_blocker(ticket_key)).await
    }

    /// A task that has started is cancelled by cancelling its run.
    pub async fn cancel_task(&self, id: TaskId, audit_entry: &AuditEntry) -> Result<TaskView> {
        let conflict = match self.change_task(id, audit_entry, Task::cancel).await {
            Err(conflict @ Error::Conflict(_)) => conflict,
            result => return result,
        };
        let task = self.get_task(id).await?;
        let run_id = task.run.filter(|_| !task.state.is_terminal()).ok_or(conflict)?;
        self.runs.change_run(run_id, Some(audit_entry), |run, _, now| run.cancel(now)).await?;
        self.get_task(id).await
    }

    pub async fn cancel_tasks(&self, caller: &Caller, selection: TaskSelection) -> Result<CancelTasksResult> {
        let TaskSelection { mut ids, state, rule } = selection;
        require(ids.is_empty() == state.is_some(), "", "give either `ids` or a `state`")?;
        require(ids.len() <= MAX_BULK_CANCEL_COUNT, "ids", format!("give at most {MAX_BULK_CANCEL_COUNT} at a time"))?;
        require(state.is_none_or(|state| !state.is_terminal()), "state", "those tasks have already ended")?;
        require(rule.is_none() || state.is_some(), "rule", "only applies with a `state`")?;
        let mut result = CancelTasksResult { cancelled: Vec::new(), refused: Vec::new(), more: false };
        if let Some(state) = state {
            let limit = Some(MAX_BULK_CANCEL_COUNT);
            let query = ListQuery { state: Some(state.to_string()), rule, limit, ..ListQuery::default() };
            let page = self.list_tasks(&query).await?;
            ids = page.items.iter().map(|task| task.id).collect();
            result.more = page.next.is_some();
        }
        for batch in self.split_into_cancel_batches(ids).await? {
            let cancellations = Vec::from_iter(batch.iter().map(|&id| self.cancel_task_as(caller, id)));
            for (&id, cancellation) in batch.iter().zip(join_all(cancellations).await) {
                match cancellation {
                    Ok(_) => result.cancelled.push(id),
                    Err(error @ Error::Unavailable(_)) => return Err(error),
                    Err(error) => result.refused.push(text::to_single_line(&error.to_string(), 200)),
                }
            }
        }
        Ok(result)
    }

    /// Pending tasks come first, because otherwise each released run permit would start one of them.
    async fn split_into_cancel_batches(&self, mut ids: Vec<TaskId>) -> Result<Vec<Vec<TaskId>>> {
        ids.sort_unstable();
        ids.dedup();
        let items = self.db.store().get(ids.iter().copied().map(keys::task_key).collect()).await?;
        let mut pending_ids = Vec::new();
        let mut started_ids = Vec::new();
        for (id, item) in ids.into_iter().zip(items) {
            match item.map(|item| decode::<Task>(&item)) {
                Some(Ok(task)) if !task.state.is_pending() => started_ids.push(id),
                _ => pending_ids.push(id),
            }
        }
        let groups = [pending_ids, started_ids];
        Ok(groups.iter().flat_map(|ids| ids.chunks(MAX_CONCURRENT_CANCELLATIONS)).map(<[_]>::to_vec).collect())
    }

    async fn cancel_task_as(&self, caller: &Caller, id: TaskId) -> Result<TaskView> {
        self.cancel_task(id, &caller.build_audit_entry("cancel", "tasks", id)).await
    }
}

async fn require_task(txn: &mut Txn<'_>, id: TaskId) -> Result<Task> {
    txn.get(keys::task_key(id)).await?.ok_or_else(|| Error::not_found("task", id))
}

async fn write_audited_task(txn: &mut Txn<'_>, mut task: Task, audit_entry: &AuditEntry) -> Result<TaskView> {
    reconcile_task(txn, &mut task).await?;
    let detail = format!("{} {}", task.assignment.ticket.key, audit_entry.detail);
    txn.append_audit_entry(audit_entry.clone().with_detail(&detail));
    Ok(task.into())
}
