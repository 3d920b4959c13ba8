//! `beckon pull-requests`: listing and retrying the pull requests that Beckon owns.

use anyhow::Result;
use beckon_api_types::pull_requests::PullRequestView;
use beckon_domain::code_host::PullRequestState;
use clap::Subcommand;

use crate::api_context::ApiContext;
use crate::common_args::{ListFilters, parse_id};
use crate::output::cells::{format_cost, format_optional, format_ticket_key, format_ticket_summary};
use crate::output::table::Column;

pub const PULL_REQUEST_COLUMNS: &[Column<PullRequestView>] = &[
    Column::text("ID", |pull_request| pull_request.id.to_string()),
    Column::text("STATE", |pull_request| pull_request.state.to_string()),
    Column::text("TICKET", |pull_request| format_ticket_key(pull_request.ticket.as_ref())),
    Column::wide_text("URL", |pull_request| pull_request.url.clone()),
    Column::text("CHECKS", |pull_request| pull_request.checks.to_string()),
    Column::text("ATTEMPTS", |pull_request| pull_request.attempts.to_string()),
    Column::text("COST", |pull_request| format_cost(pull_request.cost)),
    Column::wide_text("DETAIL", |pull_request| format_optional(pull_request.waiting.as_ref())),
    Column::search_only(|pull_request| format_ticket_summary(pull_request.ticket.as_ref())),
];

#[derive(Subcommand)]
pub enum PullRequestsCommand {
    /// List pull requests, newest first
    List(ListFilters),
    /// Show a pull request with its checks and what it waits for
    Show {
        /// The ID that `list` prints, not the number at the code host
        id: String,
    },
    /// Reset a pull request's count of follow-ups, and read it from the code host again
    Retry {
        /// The ID that `list` prints, not the number at the code host
        id: String,
    },
}

pub async fn run(api: &ApiContext, command: PullRequestsCommand) -> Result<()> {
    let client = &api.client;
    match command {
        PullRequestsCommand::List(filters) => {
            let call = client.list_pull_requests(&filters.to_query());
            api.print_list(call, PULL_REQUEST_COLUMNS, filters.pagination).await
        }
        PullRequestsCommand::Show { id } => api.print_details(client.get_pull_request(parse_id(&id)?)).await,
        PullRequestsCommand::Retry { id } => {
            api.send_and_print(client.retry_pull_request(parse_id(&id)?), format_pull_request_state).await
        }
    }
}

pub fn format_pull_request_state(pull_request: &PullRequestView) -> String {
    let PullRequestView { id, url, state, checks, .. } = pull_request;
    if *state != PullRequestState::Open {
        return format!("Pull request {id}, {url}, is {state}.");
    }
    let draft_note = if pull_request.draft { " as a draft" } else { "" };
    let waiting = format_optional(pull_request.waiting.as_ref());
    format!("Pull request {id}, {url}, is open{draft_note}. Checks: {checks}. {waiting}")
}
