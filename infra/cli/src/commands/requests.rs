//! `beckon requests`: natural-language requests and their decisions.

use anyhow::Result;
use beckon_api_types::requests::RequestView;
use clap::Subcommand;

use crate::api_context::ApiContext;
use crate::common_args::{ListFilters, parse_id};
use crate::output::cells::{format_optional, format_ticket_summary, select_first_non_empty};
use crate::output::table::Column;

const COLUMNS: &[Column<RequestView>] = &[
    Column::text("ID", |request| request.id.to_string()),
    Column::time("TIME", |request| Some(request.created_at)),
    Column::text("REQUESTER", |request| request.person.name.clone()),
    Column::text("ORIGIN", |request| {
        select_first_non_empty([request.ticket.as_ref().map(|ticket| ticket.key.as_str()), Some(&request.connection)])
    }),
    Column::text("REQUEST", |request| request.text.clone()),
    Column::text("DECISION", |request| format_optional(request.decision.as_ref())),
    Column::search_only(|request| format_ticket_summary(request.ticket.as_ref())),
];

#[derive(Subcommand)]
pub enum RequestsCommand {
    /// List requests with their decisions, newest first
    List(ListFilters),
    /// Show a request with its replies
    Show { id: String },
}

pub async fn run(api: &ApiContext, command: RequestsCommand) -> Result<()> {
    match command {
        RequestsCommand::List(filters) => {
            api.print_list(api.client.list_requests(&filters.to_query()), COLUMNS, filters.pagination).await
        }
        RequestsCommand::Show { id } => api.print_details(api.client.get_request(parse_id(&id)?)).await,
    }
}
