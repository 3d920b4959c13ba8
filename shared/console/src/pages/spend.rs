//! `/spend`: a month's cost and token usage.

use beckon_api_types::spend::SpendQuery;
use beckon_domain::spend::Dimension;
use maud::html;
use serde_json::json;

use crate::components::layout::render_page;
use crate::components::navigation::{render_next_page_link, render_tabs};
use crate::current_user::{CurrentUser, PAGE_SIZE};
use crate::error::PageResult;
use crate::html::table::Table;
use crate::html::widgets::{render_dollars, render_search_box, render_text};

/// The default tab groups by cost category.
const OTHER_DIMENSIONS: [Dimension; 4] = [Dimension::Workspace, Dimension::Rule, Dimension::Ticket, Dimension::Account];

pub async fn list_spend(user: CurrentUser) -> PageResult {
    let url = &user.url;
    let month = url.find_parameter("month");
    let query =
        SpendQuery { by: None, month: month.clone(), limit: Some(PAGE_SIZE), cursor: url.find_parameter("cursor") };
    // `by` is passed as text, so that the API reports an invalid value.
    let page =
        user.client.list_spend_totals(&query).with_query(&json!({"by": url.find_parameter("by")})).send().await?;
    let table = Table::new(&page.items)
        .with_column("Name", |total| render_text(&total.name))
        .with_column("Cost", |total| render_dollars(total.cost))
        .with_column("Charges", |total| render_text(total.charges))
        .with_column("Unpriced", |total| render_text(total.unpriced))
        .with_column("Tokens in", |total| render_text(total.input_tokens))
        .with_column("Tokens out", |total| render_text(total.output_tokens))
        .render("Nothing was charged in this month.");
    let month = month.unwrap_or_else(|| user.engine.now().format_month());
    let body = html! {
        (render_tabs(url, "by", "Category", &OTHER_DIMENSIONS))
        (table)
        (render_next_page_link(url, page.next.as_deref()))
    };
    Ok(render_page(&user, "Spend", render_search_box("/spend", "month", &month, "Month"), body))
}
