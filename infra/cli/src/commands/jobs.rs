//! `beckon jobs`: creating, listing, answering, retrying and cancelling jobs, and printing transcripts and diffs.

use std::time::Duration;

use anyhow::Result;
use beckon_api_types::jobs::{AnswerRequest, JobRequest, JobView, TranscriptQuery};
use beckon_domain::id::JobId;
use clap::{Args, Subcommand};

use crate::api_context::ApiContext;
use crate::common_args::{ListFilters, StartOptions, parse_id};
use crate::output::cells::{format_optional, format_ticket_key, format_ticket_summary, select_first_non_empty};
use crate::output::table::Column;
use crate::output::{self, OutputFormat};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

const COLUMNS: &[Column<JobView>] = &[
    Column::text("ID", |job| job.id.to_string()),
    Column::text("STATE", |job| job.state.to_string()),
    Column::text("WORKFLOW", |job| job.workflow.clone()),
    Column::text("TICKET", |job| format_ticket_key(job.ticket.as_ref())),
    Column::text("RULE", |job| format_optional(job.rule.as_ref())),
    Column::text("RUN", |job| format_optional(job.run)),
    Column::text("AGENT", |job| format_optional(job.agent.as_ref())),
    Column::time("CREATED", |job| Some(job.created_at)),
    Column::text("DETAIL", format_job_detail),
    Column::search_only(|job| format_ticket_summary(job.ticket.as_ref())),
];

#[derive(Subcommand)]
pub enum JobsCommand {
    /// List jobs, newest first
    List(ListFilters),
    /// Show a job with its prompt and result
    Show { id: String },
    /// Queue a job without a rule
    Create {
        workflow: String,
        /// Allow only this agent to lease the job
        #[arg(long)]
        agent: Option<String>,
        /// Name of an effort tier
        #[arg(long)]
        effort: Option<String>,
        #[command(flatten)]
        start: StartOptions,
    },
    /// Print a job's transcript
    Logs(LogsArgs),
    /// Print the diff of a job and of the steps before it
    Diff { id: String },
    /// Answer a job's question and queue the job again
    Answer { id: String, answer: String },
    /// Push a job's commits again after a failed push, with the current configuration
    Retry { id: String },
    /// Cancel an unfinished job
    Cancel { id: String },
}

#[derive(Args)]
pub struct LogsArgs {
    id: String,
    /// Keep printing until the job stops
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(api: &ApiContext, command: JobsCommand) -> Result<()> {
    let client = &api.client;
    let call = match command {
        JobsCommand::List(filters) => {
            return api.print_list(client.list_jobs(&filters.to_query()), COLUMNS, filters.pagination).await;
        }
        JobsCommand::Show { id } => return api.print_details(client.get_job(parse_id(&id)?)).await,
        JobsCommand::Logs(args) => return print_transcript(api, args).await,
        JobsCommand::Diff { id } => {
            return api.send_and_print(client.get_job_diff(parse_id(&id)?), |response| response.diff.clone()).await;
        }
        JobsCommand::Create { workflow, agent, effort, start } => {
            let inputs = start.to_inputs();
            let request = JobRequest { workflow, agent, effort, inputs, ticket: start.ticket, hint: start.hint };
            client.create_job(&request).with_idempotency_key(start.idempotency_key)
        }
        JobsCommand::Answer { id, answer } => client.answer_job(parse_id(&id)?, &AnswerRequest { answer }),
        JobsCommand::Retry { id } => client.retry_job(parse_id(&id)?),
        JobsCommand::Cancel { id } => client.cancel_job(parse_id(&id)?),
    };
    api.send_and_print(call, format_job_state).await
}

pub fn format_job_detail(job: &JobView) -> String {
    let push_failure = job.push_error.as_ref().map(|error| format!("Push failed: {error}"));
    let summary = job.result.as_ref().map(|result| result.summary.as_str());
    select_first_non_empty([push_failure.as_deref(), summary, job.question.as_deref(), job.waiting.as_deref()])
}

pub fn format_job_state(job: &JobView) -> String {
    format!("Job {}: {}. {}", job.id, job.state, format_optional(job.waiting.as_ref()))
}

async fn print_transcript(api: &ApiContext, LogsArgs { id, follow }: LogsArgs) -> Result<()> {
    let id: JobId = parse_id(&id)?;
    let mut query = TranscriptQuery { cursor: Some(String::new()) };
    loop {
        let response = api.client.get_job_transcript(id, &query).send_typed_and_json().await?;
        let transcript = response.typed;
        if !transcript.text.is_empty() {
            match api.format {
                OutputFormat::Json => output::print_json(&response.json)?,
                OutputFormat::Text => output::print_text(&transcript.text)?,
            }
        }
        query.cursor = Some(transcript.cursor);
        if transcript.more {
            continue;
        }
        if !(follow && transcript.live) {
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}
