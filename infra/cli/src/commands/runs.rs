//! `beckon runs`: listing and controlling playbook runs.

use anyhow::Result;
use beckon_api_types::playbooks::{RerunRequest, ResumeRunRequest, RunView};
use clap::Subcommand;

use crate::api_context::ApiContext;
use crate::common_args::{ListFilters, PlaybookOptions, parse_id};
use crate::output::cells::{format_optional, select_first_non_empty};
use crate::output::table::Column;

const COLUMNS: &[Column<RunView>] = &[
    Column::text("ID", |run| run.id.to_string()),
    Column::text("STATE", |run| run.state.to_string()),
    Column::text("OUTCOME", |run| format_optional(run.outcome)),
    Column::text("TICKET", |run| run.ticket.key.clone()),
    Column::text("PLAYBOOK", |run| run.playbook.clone()),
    Column::text("STEP", |run| run.step.to_string()),
    Column::time("CREATED", |run| Some(run.created_at)),
    Column::wide_text("DETAIL", |run| select_first_non_empty([run.waiting.as_deref(), run.note.as_deref()])),
    Column::search_only(|run| run.ticket.summary.clone()),
];

#[derive(Subcommand)]
pub enum RunsCommand {
    /// List runs, newest first
    List(ListFilters),
    /// Show a run with its steps and reports
    Show { id: String },
    /// Start a playbook on a ticket immediately
    Create(PlaybookOptions),
    /// Pause a run; it starts no further step
    Pause { id: String },
    /// Resume a paused run, complete a manual step, or retry a halted step
    Resume {
        id: String,
        /// Note for the steps after a manual step
        #[arg(long)]
        note: Option<String>,
    },
    /// Cancel a run and its job
    Cancel { id: String },
    /// Run a step again, and the steps after it
    Rerun {
        id: String,
        /// Step number, counted from 1 [default: the step at which the run stopped]
        #[arg(long)]
        step: Option<usize>,
    },
}

pub async fn run(api: &ApiContext, command: RunsCommand) -> Result<()> {
    let client = &api.client;
    let call = match command {
        RunsCommand::List(filters) => {
            return api.print_list(client.list_runs(&filters.to_query()), COLUMNS, filters.pagination).await;
        }
        RunsCommand::Show { id } => return api.print_details(client.get_run(parse_id(&id)?)).await,
        RunsCommand::Create(options) => {
            client.create_run(&options.to_request()).with_idempotency_key(options.idempotency_key)
        }
        RunsCommand::Pause { id } => client.pause_run(parse_id(&id)?),
        RunsCommand::Resume { id, note } => client.resume_run(parse_id(&id)?, &ResumeRunRequest { note }),
        RunsCommand::Cancel { id } => client.cancel_run(parse_id(&id)?),
        RunsCommand::Rerun { id, step } => client.rerun_step(parse_id(&id)?, &RerunRequest { step }),
    };
    api.send_and_print(call, |run| format!("Run {}: {}. {}", run.id, run.state, format_optional(run.waiting.as_ref())))
        .await
}
