//! `beckon reviews`: approving and rejecting the outputs that jobs propose.

use anyhow::Result;
use beckon_api_types::jobs::{JobView, RejectJobRequest};
use clap::Subcommand;
use serde_json::json;

use super::jobs::format_job_state;
use crate::api_context::ApiContext;
use crate::common_args::{ListFilters, parse_id};
use crate::output::cells::{format_optional, format_ticket_key, format_ticket_summary, join_values};
use crate::output::format_yaml;
use crate::output::table::Column;

const COLUMNS: &[Column<JobView>] = &[
    Column::text("JOB", |job| job.id.to_string()),
    Column::text("STATE", |job| format_optional(job.review.as_ref().map(|review| review.state))),
    Column::text("TICKET", |job| format_ticket_key(job.ticket.as_ref())),
    Column::text("OUTPUTS", |job| {
        join_values(job.result.iter().flat_map(|result| &result.outputs).map(|output| output.kind))
    }),
    Column::text("FINDINGS", |job| {
        let severities = job.review.iter().flat_map(|review| &review.severities);
        join_values(severities.map(|(severity, count)| format!("{severity}: {count}")))
    }),
    Column::time("EXPIRES", |job| job.review.as_ref().map(|review| review.until)),
    Column::wide_text("REASONS", |job| join_values(job.review.iter().flat_map(|review| &review.reasons))),
    Column::search_only(|job| format_ticket_summary(job.ticket.as_ref())),
];

#[derive(Subcommand)]
pub enum ReviewsCommand {
    /// List the jobs that await review, newest first
    List(ListFilters),
    /// Show a job's proposed outputs and why they need review
    Show { id: String },
    /// Publish a job's proposed outputs
    Approve { id: String },
    /// Discard a job's proposed outputs
    Reject {
        id: String,
        /// Explanation to post on the ticket
        #[arg(long)]
        note: Option<String>,
    },
}

pub async fn run(api: &ApiContext, command: ReviewsCommand) -> Result<()> {
    let client = &api.client;
    match command {
        ReviewsCommand::List(filters) => {
            api.print_list(client.list_reviews(&filters.to_query()), COLUMNS, filters.pagination).await
        }
        ReviewsCommand::Show { id } => api.send_and_print(client.get_job(parse_id(&id)?), format_review).await,
        ReviewsCommand::Approve { id } => {
            api.send_and_print(client.approve_job(parse_id(&id)?), format_job_state).await
        }
        ReviewsCommand::Reject { id, note } => {
            api.send_and_print(client.reject_job(parse_id(&id)?, &RejectJobRequest { note }), format_job_state).await
        }
    }
}

fn format_review(JobView { id, review, result, observed, .. }: &JobView) -> String {
    let sections = [json!({"review": review}), json!({"result": result}), json!({"observed": observed})];
    let next_steps =
        format!("`beckon jobs diff {id}` shows its changes. Then `beckon reviews approve {id}`, or `reject`.");
    sections.iter().map(format_yaml).chain([next_steps]).collect()
}
