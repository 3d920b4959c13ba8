//! `beckon audit-log`: who changed, requested and approved what.

use anyhow::Result;
use beckon_api_types::audit::{AuditEntryView, AuditQuery};
use clap::Args;

use crate::api_context::ApiContext;
use crate::common_args::Pagination;
use crate::output::table::Column;

const COLUMNS: &[Column<AuditEntryView>] = &[
    Column::time("TIME", |row| Some(row.at)),
    Column::text("ACTOR", |row| row.entry.who.clone()),
    Column::text("ACTION", |row| row.entry.action.clone()),
    Column::text("TARGET", |row| row.entry.target.clone()),
    Column::text("DETAIL", |row| row.entry.detail.clone()),
];

#[derive(Args)]
pub struct AuditLogArgs {
    /// Filter by actor
    #[arg(long)]
    who: Option<String>,
    /// Filter by target, such as rules/bugs or tasks/4
    #[arg(long)]
    target: Option<String>,
    #[command(flatten)]
    pagination: Pagination,
}

pub async fn run(api: &ApiContext, AuditLogArgs { who, target, pagination }: AuditLogArgs) -> Result<()> {
    let query = AuditQuery { who, target, ..AuditQuery::default() };
    api.print_list(api.client.list_audit_entries(&query), COLUMNS, pagination).await
}
