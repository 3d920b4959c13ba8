//! `beckon reports`: notifications that failed or are pending.

use anyhow::Result;
use beckon_api_types::common::ListQuery;
use beckon_api_types::reports::{ReportView, RetryReportsRequest};
use beckon_domain::report::Subject;
use clap::Subcommand;
use serde_json::json;

use super::MAINTENANCE_TIMEOUT;
use crate::api_context::ApiContext;
use crate::common_args::Pagination;
use crate::output::cells::{format_ticket_key, format_ticket_summary, join_values};
use crate::output::table::Column;

const COLUMNS: &[Column<ReportView>] = &[
    Column::time("CREATED", |report| Some(report.created_at)),
    Column::text("STATE", |report| report.state.to_string()),
    Column::text("RUN", |report| if let Subject::Run(id) = report.subject { id.to_string() } else { String::new() }),
    Column::text("JOB", |report| if let Subject::Job(id) = report.subject { id.to_string() } else { String::new() }),
    Column::text(
        "REQUEST",
        |report| if let Subject::Request(id) = report.subject { id.to_string() } else { String::new() },
    ),
    Column::text("TICKET", |report| format_ticket_key(report.ticket.as_ref())),
    Column::text("TYPE", |report| report.kind.to_string()),
    Column::wide_text("ERROR", |report| {
        join_values(report.deliveries.iter().filter_map(|delivery| delivery.error.as_ref()))
    }),
    Column::search_only(|report| format_ticket_summary(report.ticket.as_ref())),
];

#[derive(Subcommand)]
pub enum ReportsCommand {
    /// List failed reports, newest first
    List {
        /// Filter by state [default: failed]
        #[arg(long, value_parser = ["failed", "pending"])]
        state: Option<String>,
        #[command(flatten)]
        pagination: Pagination,
    },
    /// Retry all failed reports
    Retry,
}

pub async fn run(api: &ApiContext, command: ReportsCommand) -> Result<()> {
    match command {
        ReportsCommand::List { state, pagination } => {
            let query = ListQuery { state, ..ListQuery::default() };
            api.print_list(api.client.list_reports(&query), COLUMNS, pagination).await
        }
        ReportsCommand::Retry => retry_all_reports(api).await,
    }
}

async fn retry_all_reports(api: &ApiContext) -> Result<()> {
    let mut count = 0;
    let mut request = RetryReportsRequest::default();
    loop {
        let page = api.client.retry_reports(&request).with_timeout(MAINTENANCE_TIMEOUT).send().await?;
        count += page.count;
        request.cursor = page.next;
        if request.cursor.is_none() {
            return api.format.print_result(&json!({"count": count}), || format!("Queued {count} again."));
        }
    }
}
