//! `beckon dead-letters`: queue messages that could not be processed.

use anyhow::{Result, ensure};
use beckon_api_types::common::ListQuery;
use beckon_api_types::queues::DeadLetterView;
use clap::Subcommand;
use serde_json::json;

use crate::api_context::{ApiContext, MAX_PAGE_SIZE};
use crate::common_args::{Pagination, parse_name};
use crate::output::table::Column;

const COLUMNS: &[Column<DeadLetterView>] = &[
    Column::text("ID", |message| message.id.clone()),
    Column::text("QUEUE", |message| message.queue.to_string()),
    Column::time("TIME", |message| Some(message.at)),
    Column::wide_text("ERROR", |message| message.error.clone()),
];

#[derive(Subcommand)]
pub enum DeadLettersCommand {
    /// List dead letters, newest first
    List(Pagination),
    /// Requeue one dead letter, or all
    Retry {
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Requeue every dead letter
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Delete a dead letter
    Discard { id: String },
}

pub async fn run(api: &ApiContext, command: DeadLettersCommand) -> Result<()> {
    let client = &api.client;
    match command {
        DeadLettersCommand::List(pagination) => {
            api.print_list(client.list_dead_letters(&ListQuery::default()), COLUMNS, pagination).await
        }
        DeadLettersCommand::Retry { id: None, .. } => retry_all_dead_letters(api).await,
        DeadLettersCommand::Retry { id: Some(id), .. } => {
            api.send_and_print(client.retry_dead_letter(parse_name(&id)?), |()| format!("Queued {id} again.")).await
        }
        DeadLettersCommand::Discard { id } => {
            api.send_and_print(client.discard_dead_letter(parse_name(&id)?), |()| format!("Discarded {id}.")).await
        }
    }
}

/// Continues after a dead letter that the server rejects, but stops at a retryable error such as an outage.
async fn retry_all_dead_letters(api: &ApiContext) -> Result<()> {
    let mut count = 0;
    let mut rejections = Vec::new();
    let mut query = ListQuery { limit: Some(MAX_PAGE_SIZE), ..ListQuery::default() };
    loop {
        let page = api.client.list_dead_letters(&query).send().await?;
        for DeadLetterView { id, .. } in page.items {
            match api.client.retry_dead_letter(&id).send().await {
                Ok(()) => count += 1,
                Err(error) if error.is_retryable() => return Err(error.into()),
                Err(error) => rejections.push(format!("{id}: {error}")),
            }
        }
        query.cursor = page.next;
        if query.cursor.is_none() {
            break;
        }
    }
    api.format.print_result(&json!({"count": count}), || format!("Queued {count} again."))?;
    ensure!(rejections.is_empty(), "these dead letters could not be retried:\n{}", rejections.join("\n"));
    Ok(())
}
