//! `beckon tickets`: lets an agent read its workspace's tickets with the job's token.

use anyhow::Result;
use beckon_api_types::runner::{TicketQuery, TicketSearchQuery, TicketSearchResult};
use beckon_domain::ticket::Ticket;
use clap::Subcommand;

use crate::api_context::ApiContext;
use crate::output::cells::{format_optional, join_values};
use crate::output::table::{Column, render_table};

const COLUMNS: &[Column<Ticket>] = &[
    Column::text("KEY", |ticket| ticket.key.clone()),
    Column::text("PRIORITY", |ticket| format_optional(ticket.priority.as_ref())),
    Column::text("STATUS", |ticket| format_optional(ticket.status.as_ref().map(|status| &status.name))),
    Column::text("ASSIGNEE", |ticket| format_optional(ticket.assignee.as_ref().map(|assignee| &assignee.name))),
    Column::text("LABELS", |ticket| join_values(&ticket.labels)),
    Column::text("SUMMARY", |ticket| ticket.summary.clone()),
];

#[derive(Subcommand)]
pub enum TicketsCommand {
    /// List the open tickets that contain all of these words
    Search { words: Vec<String> },
    /// Show a ticket by its key or URL
    Show { key: String },
}

pub async fn run(api: &ApiContext, command: TicketsCommand) -> Result<()> {
    match command {
        TicketsCommand::Search { words } => {
            let call = api.client.search_tickets(&TicketSearchQuery { query: words.join(" ") });
            api.send_and_print(call, format_search_result).await
        }
        TicketsCommand::Show { key } => api.print_yaml(api.client.get_ticket(&TicketQuery { key })).await,
    }
}

fn format_search_result(result: &TicketSearchResult) -> String {
    let mut text = render_table(COLUMNS, &result.items);
    if result.partial {
        text += "\nThe results may be incomplete: only some of the open tickets were searched.";
    }
    text
}
