//! `beckon erase`: deletes the records about a ticket or a person.

use anyhow::{Result, ensure};
use beckon_api_types::client::HttpClient;
use beckon_api_types::maintenance::{ErasureRequest, ErasureResult};
use beckon_domain::util::text::format_list;
use clap::{ArgGroup, Args};

use super::MAINTENANCE_TIMEOUT;
use crate::api_context::ApiContext;
use crate::output;
use crate::output::table::render_counts;

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct EraseArgs {
    /// Ticket key
    #[arg(long, value_name = "KEY", group = "subject")]
    ticket: Option<String>,
    /// Account id or login at the provider
    #[arg(long, value_name = "ID", group = "subject")]
    person: Option<String>,
    /// Delete the records instead of only counting them
    #[arg(long)]
    yes: bool,
}

pub async fn run(api: &ApiContext, EraseArgs { ticket, person, yes }: EraseArgs) -> Result<()> {
    let total = erase_all_pages(&api.client, ErasureRequest { ticket, person, dry_run: !yes, cursor: None }).await?;
    if api.format.is_json() {
        output::print_json(&total)?;
    } else if !total.counts.is_empty() {
        let counts = total.counts.iter().map(|(record_kind, count)| (record_kind, *count));
        output::print_line(&render_counts(["RECORD", if yes { "ERASED" } else { "FOUND" }], counts))?;
        if !yes {
            output::print_line("Add --yes to delete them.")?;
        }
    } else if total.unfinished.is_empty() && total.queued == 0 {
        output::print_line("No matching records were found.")?;
    }
    ensure!(
        total.unfinished.is_empty(),
        "this work has not ended: {}. Cancel it or wait for it, then erase again",
        format_list(&total.unfinished)
    );
    ensure!(
        total.queued == 0,
        "the events queue held {} messages, which could not be searched; erase again when it has drained",
        total.queued
    );
    Ok(())
}

async fn erase_all_pages(client: &HttpClient, mut request: ErasureRequest) -> Result<ErasureResult> {
    let mut total = ErasureResult::default();
    loop {
        let page = client.erase_records(&request).with_timeout(MAINTENANCE_TIMEOUT).send().await?;
        for (record_kind, count) in page.counts {
            *total.counts.entry(record_kind).or_default() += count;
        }
        total.unfinished.extend(page.unfinished);
        total.queued += page.queued;
        request.cursor = page.next;
        if request.cursor.is_none() {
            return Ok(total);
        }
        output::print_progress(&format!("{} so far", total.counts.values().sum::<u64>()));
    }
}
