//! `beckon deliveries`: received events and what each rule did with them.

use anyhow::Result;
use beckon_api_types::deliveries::DeliveryView;
use clap::Subcommand;

use crate::api_context::ApiContext;
use crate::common_args::{ListFilters, parse_name};
use crate::output::cells::{format_optional, join_values};
use crate::output::table::Column;

const COLUMNS: &[Column<DeliveryView>] = &[
    Column::text("ID", |delivery| delivery.id.to_string()),
    Column::time("RECEIVED", |delivery| Some(delivery.received_at)),
    Column::text("CONNECTION", |delivery| delivery.connection.clone()),
    Column::text("EVENT", |delivery| match &delivery.event {
        Some(event) => event.kind.to_string(),
        None => delivery.provider_event.clone(),
    }),
    Column::text("TICKET", |delivery| {
        format_optional(delivery.event.as_ref().and_then(|event| event.ticket.as_ref()).map(|ticket| &ticket.key))
    }),
    Column::text("STATE", |delivery| delivery.state.to_string()),
    Column::text("DETAIL", |delivery| match &delivery.problem {
        Some(problem) => problem.clone(),
        None => join_values(delivery.outcomes.iter().map(|outcome| outcome.reason)),
    }),
];

#[derive(Subcommand)]
pub enum DeliveriesCommand {
    /// List deliveries, newest first
    List(ListFilters),
    /// Show a delivery with its event and each rule's outcome
    Show { id: String },
}

pub async fn run(api: &ApiContext, command: DeliveriesCommand) -> Result<()> {
    match command {
        DeliveriesCommand::List(filters) => {
            api.print_list(api.client.list_deliveries(&filters.to_query()), COLUMNS, filters.pagination).await
        }
        DeliveriesCommand::Show { id } => api.print_details(api.client.get_delivery(parse_name(&id)?)).await,
    }
}
