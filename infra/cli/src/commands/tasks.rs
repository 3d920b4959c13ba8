//! `beckon tasks`: listing and controlling the task pool.

use anyhow::{Result, ensure};
use beckon_api_types::playbooks::{
    AssignPlaybookRequest, BlockerRequest, PlaybookRequest, PriorityRequest, TaskSelection, TaskView,
};
use beckon_domain::config::resources::Approval;
use beckon_domain::id::TaskId;
use clap::Subcommand;
use serde_json::json;

use crate::api_context::ApiContext;
use crate::common_args::{ListFilters, PlaybookOptions, parse_id, parse_option};
use crate::output::cells::{format_optional, select_first_non_empty};
use crate::output::table::Column;

const COLUMNS: &[Column<TaskView>] = &[
    Column::text("ID", |task| task.id.to_string()),
    Column::text("STATE", |task| task.state.to_string()),
    Column::text("TICKET", |task| task.ticket.key.clone()),
    Column::text("PLAYBOOK", |task| format_optional(task.playbook.as_ref())),
    Column::text("PRIORITY", |task| task.priority.to_string()),
    Column::text("RUN", |task| format_optional(task.run)),
    Column::wide_text("DETAIL", |task| select_first_non_empty([task.waiting.as_deref(), task.note.as_deref()])),
    Column::search_only(|task| task.ticket.summary.clone()),
];

#[derive(Subcommand)]
pub enum TasksCommand {
    /// List tasks, newest first
    List(ListFilters),
    /// Show a task with its blockers
    Show { id: String },
    /// Add a ticket to the task pool
    Create {
        #[command(flatten)]
        options: PlaybookOptions,
        /// Require approval before the task starts
        #[arg(long)]
        hold: bool,
    },
    /// Approve a task, so that it can start
    Approve { id: String },
    /// Reject a task that has not started
    Reject { id: String },
    /// Return a finished task to the pool
    Reopen { id: String },
    /// Set a task's playbook
    Assign { id: String, playbook: String },
    /// Set a task's priority; higher starts first
    Priority {
        id: String,
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
    /// Add a ticket to a task's blockers
    Block { id: String, ticket: String },
    /// Remove a ticket from a task's blockers
    Unblock { id: String, ticket: String },
    /// Cancel tasks by id, or all tasks in a state
    Cancel {
        #[arg(required_unless_present = "state", conflicts_with = "state")]
        ids: Vec<TaskId>,
        /// Cancel all tasks in this state
        #[arg(long)]
        state: Option<String>,
        /// Cancel only the tasks that this rule created
        #[arg(long, requires = "state")]
        rule: Option<String>,
    },
}

pub async fn run(api: &ApiContext, command: TasksCommand) -> Result<()> {
    let client = &api.client;
    let call = match command {
        TasksCommand::List(filters) => {
            return api.print_list(client.list_tasks(&filters.to_query()), COLUMNS, filters.pagination).await;
        }
        TasksCommand::Show { id } => return api.print_details(client.get_task(parse_id(&id)?)).await,
        TasksCommand::Cancel { ids, state, rule } => {
            return cancel_tasks(api, &TaskSelection { ids, state: parse_option("--state", state)?, rule }).await;
        }
        TasksCommand::Create { options, hold } => {
            let request = PlaybookRequest { approval: hold.then_some(Approval::Hold), ..options.to_request() };
            client.create_task(&request).with_idempotency_key(options.idempotency_key)
        }
        TasksCommand::Approve { id } => client.approve_task(parse_id(&id)?),
        TasksCommand::Reject { id } => client.reject_task(parse_id(&id)?),
        TasksCommand::Reopen { id } => client.reopen_task(parse_id(&id)?),
        TasksCommand::Assign { id, playbook } => {
            client.assign_playbook(parse_id(&id)?, &AssignPlaybookRequest { playbook })
        }
        TasksCommand::Priority { id, priority } => {
            client.set_task_priority(parse_id(&id)?, &PriorityRequest { priority })
        }
        TasksCommand::Block { id, ticket } => client.block_task(parse_id(&id)?, &BlockerRequest { by: ticket }),
        TasksCommand::Unblock { id, ticket } => client.unblock_task(parse_id(&id)?, &BlockerRequest { by: ticket }),
    };
    api.send_and_print(call, |task| {
        format!("Task {}: {}. {}", task.id, task.state, format_optional(task.waiting.as_ref()))
    })
    .await
}

/// Repeats the request while the server has more matching tasks and makes progress.
async fn cancel_tasks(api: &ApiContext, selection: &TaskSelection) -> Result<()> {
    let mut cancelled = Vec::new();
    let mut rejections = Vec::new();
    loop {
        let batch = api.client.cancel_tasks(selection).send().await?;
        let is_done = !batch.more || batch.cancelled.is_empty();
        cancelled.extend(batch.cancelled);
        rejections.extend(batch.refused);
        if is_done {
            break;
        }
    }
    api.format.print_result(&json!({"cancelled": cancelled, "refused": rejections}), || {
        format!("Cancelled {} of {}.", cancelled.len(), cancelled.len() + rejections.len())
    })?;
    ensure!(rejections.is_empty(), rejections.join("; "));
    Ok(())
}
