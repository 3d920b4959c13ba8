//! `beckon backtest`: evaluates a rule against retained events.

use anyhow::Result;
use beckon_api_types::authoring::BacktestRequest;
use beckon_api_types::client::HttpClient;
use beckon_domain::authoring::backtest::{Backtest, BacktestExample};
use clap::Args;

use super::SLOW_CALL_TIMEOUT;
use super::simulate::{RuleSelection, RuleUnderTest};
use crate::api_context::ApiContext;
use crate::output;
use crate::output::cells::format_optional;
use crate::output::table::{Column, render_table};

/// The table of firings omits the last column.
const DIFFERENCE_COLUMNS: &[Column<BacktestExample>] = &[
    Column::time("TIME", |example| Some(example.at)),
    Column::text("EVENT", |example| example.event.to_string()),
    Column::text("TICKET", |example| format_optional(example.ticket.as_ref())),
    Column::text("ACTION", |example| format_optional(example.would.as_ref())),
    Column::text("ACTION AS SAVED", |example| format_optional(example.today.as_ref())),
];

#[derive(Args)]
pub struct BacktestArgs {
    #[command(flatten)]
    selection: RuleSelection,
    /// Number of past days to evaluate [default: 14]
    #[arg(long)]
    days: Option<u32>,
}

pub async fn run(api: &ApiContext, BacktestArgs { selection, days }: BacktestArgs) -> Result<()> {
    let RuleUnderTest { rule, file } = selection.load(&api.client).await?;
    let request = BacktestRequest { rule, file, days, ..BacktestRequest::default() };
    let backtest = backtest_all_pages(&api.client, request).await?;
    api.format.print_result(&backtest, || format_summary(&backtest) + &format_examples(&backtest))
}

pub async fn backtest_all_pages(client: &HttpClient, mut request: BacktestRequest) -> Result<Backtest> {
    let mut total = client.run_backtest(&request).with_timeout(SLOW_CALL_TIMEOUT).send().await?;
    while let Some(cursor) = total.next.take() {
        output::print_progress(&format!("{} events so far", total.events));
        request.cursor = Some(cursor);
        total.merge_page(client.run_backtest(&request).with_timeout(SLOW_CALL_TIMEOUT).send().await?);
    }
    Ok(total)
}

fn format_summary(backtest: &Backtest) -> String {
    let Backtest { rule, days, events, fired, fired_today, gained, lost, changed, unsure, past_runs, .. } = backtest;
    let mut text = format!("Over {days} days and {events} events, {rule} would have fired {fired} times.\n");
    if let Some((day, count)) = backtest.by_day.iter().max_by_key(|(_, count)| **count) {
        text += &format!("Daily maximum: {count}, on {day}.\n");
    }
    if gained + lost + changed > 0 {
        text += &format!(
            "As saved it fires {fired_today} times: {gained} gained, {lost} lost, {changed} with a different action.\n"
        );
    }
    for (reason, count) in &backtest.skipped {
        text += &format!("Skipped as {reason}: {count}.\n");
    }
    if *unsure > 0 {
        text += &format!("{unsure} more cannot be evaluated without a provider lookup.\n");
    }
    text + &match backtest.likely_cost.zip(backtest.cost_each) {
        Some((total_cost, mean_cost)) => {
            format!("Estimated cost: ${total_cost:.2}, at ${mean_cost:.2} each, the mean of {past_runs} past runs.\n")
        }
        None => "No cost estimate: this action has no recorded cost.\n".to_owned(),
    }
}

fn format_examples(backtest: &Backtest) -> String {
    let mut text = String::new();
    if !backtest.examples.is_empty() {
        let columns = &DIFFERENCE_COLUMNS[..DIFFERENCE_COLUMNS.len() - 1];
        text += &format!("\nFirst firings:\n{}\n", render_table(columns, &backtest.examples));
    }
    if backtest.fired_today > 0 && !backtest.differences.is_empty() {
        text += &format!("\nFirst differences:\n{}\n", render_table(DIFFERENCE_COLUMNS, &backtest.differences));
    }
    text
}
