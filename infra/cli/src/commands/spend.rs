//! `beckon spend`: monthly token usage and cost.

use anyhow::Result;
use beckon_api_types::spend::{SpendQuery, SpendTotalView};
use beckon_domain::spend::Dimension;
use clap::Args;

use crate::api_context::ApiContext;
use crate::common_args::{Pagination, build_enum_parser};
use crate::output::cells::format_cost;
use crate::output::table::Column;

const COLUMNS: &[Column<SpendTotalView>] = &[
    Column::text("NAME", |total| total.name.clone()),
    Column::text("CHARGES", |total| total.charges.to_string()),
    Column::text("UNPRICED", |total| total.unpriced.to_string()),
    Column::text("TOKENS IN", |total| total.input_tokens.to_string()),
    Column::text("TOKENS OUT", |total| total.output_tokens.to_string()),
    Column::text("USD", |total| format_cost(total.cost)),
];

#[derive(Args)]
pub struct SpendArgs {
    /// Dimension to group by; `lane` is the cost category [default: lane]
    #[arg(long, value_parser = build_enum_parser::<Dimension>(&["account", "lane", "workspace", "rule", "ticket"]))]
    by: Option<Dimension>,
    /// Month, such as 2027-01 [default: the current month]
    #[arg(long)]
    month: Option<String>,
}

pub async fn run(api: &ApiContext, SpendArgs { by, month }: SpendArgs) -> Result<()> {
    let query = SpendQuery { by, month, ..SpendQuery::default() };
    api.print_list(api.client.list_spend_totals(&query), COLUMNS, Pagination::UNLIMITED).await
}
