//! `beckon held`: lists, replays and discards held events.

use anyhow::{Result, ensure};
use beckon_api_types::client::Call;
use beckon_api_types::held_events::{HeldEventView, HeldQuery, HeldSelection, ReleaseResult};
use clap::{ArgGroup, Args, Subcommand};

use crate::api_context::ApiContext;
use crate::common_args::Pagination;
use crate::exit_status::ExitStatus;
use crate::output::cells::format_optional;
use crate::output::table::Column;

const COLUMNS: &[Column<HeldEventView>] = &[
    Column::text("DELIVERY", |event| event.delivery.to_string()),
    Column::time("RECEIVED", |event| Some(event.received_at)),
    Column::text("CONNECTION", |event| event.connection.clone()),
    Column::text("RULE", |event| event.rule.clone()),
    Column::text("TICKET", |event| format_optional(event.ticket.as_ref().map(|ticket| &ticket.key))),
    Column::wide_text("MESSAGE", |event| event.message.clone()),
];

#[derive(Subcommand)]
pub enum HeldCommand {
    /// List held events, newest first
    List {
        /// Filter by rule name
        #[arg(long)]
        rule: Option<String>,
        /// Filter by connection name
        #[arg(long)]
        connection: Option<String>,
        #[command(flatten)]
        pagination: Pagination,
    },
    /// Evaluate held events again and start their work, at most once
    Replay(SelectionArgs),
    /// Delete held events without starting work
    Discard(SelectionArgs),
}

#[derive(Args)]
#[command(group = ArgGroup::new("selection").required(true).multiple(true))]
pub struct SelectionArgs {
    /// Delivery ids
    #[arg(group = "selection")]
    deliveries: Vec<String>,
    /// Select the events that are held for this rule
    #[arg(long, group = "selection")]
    rule: Option<String>,
    /// Select the held events of this connection
    #[arg(long, group = "selection")]
    connection: Option<String>,
    /// Select every held event
    #[arg(long, group = "selection")]
    all: bool,
}

impl From<SelectionArgs> for HeldSelection {
    fn from(SelectionArgs { deliveries, rule, connection, all }: SelectionArgs) -> Self {
        Self { deliveries, rule, connection, all }
    }
}

pub async fn run(api: &ApiContext, command: HeldCommand) -> Result<()> {
    let client = &api.client;
    match command {
        HeldCommand::List { rule, connection, pagination } => {
            let query = HeldQuery { rule, connection, ..HeldQuery::default() };
            api.print_list(client.list_held_events(&query), COLUMNS, pagination).await
        }
        HeldCommand::Replay(args) => release_events(api, client.replay_held_events(&args.into()), "Replayed").await,
        HeldCommand::Discard(args) => release_events(api, client.discard_held_events(&args.into()), "Discarded").await,
    }
}

/// Sends `call` only once: a replayed event can be held again, so a loop until none remain might not terminate.
async fn release_events(api: &ApiContext, call: Call<'_, ReleaseResult>, past_tense_verb: &str) -> Result<()> {
    let response = call.send_typed_and_json().await?;
    let result = response.typed;
    api.format.print_result(&response.json, || format_release(&result, past_tense_verb))?;
    ensure!(result.still_held == 0 || result.count + result.awaiting_lookup > 0, ExitStatus::FAILURE);
    Ok(())
}

fn format_release(result: &ReleaseResult, past_tense_verb: &str) -> String {
    let ReleaseResult { count, awaiting_lookup, still_held, refused, more } = result;
    let mut text = format!("{past_tense_verb} {count}.");
    if *more {
        text += " There are more; run this again.";
    }
    if *awaiting_lookup > 0 {
        text +=
            &format!("\nWaiting for a lookup: {awaiting_lookup}. If it fails, `beckon held list` shows them again.");
    }
    if *still_held > 0 {
        text += &format!("\nStill held: {still_held}.");
    }
    for reason in refused {
        text += &format!("\n  {reason}");
    }
    text
}
