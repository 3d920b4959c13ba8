//! `/audit`: the audit log.

use beckon_api_types::audit::AuditQuery;
use maud::html;

use crate::components::layout::render_page;
use crate::components::navigation::render_next_page_link;
use crate::current_user::{CurrentUser, PAGE_SIZE};
use crate::error::PageResult;
use crate::html::EMPTY;
use crate::html::table::Table;
use crate::html::widgets::{render_label, render_text, render_time};

pub async fn list_audit_entries(user: CurrentUser) -> PageResult {
    let query = AuditQuery {
        who: user.url.find_parameter("who"),
        target: user.url.find_parameter("target"),
        limit: Some(PAGE_SIZE),
        cursor: user.url.find_parameter("cursor"),
    };
    let page = user.client.list_audit_entries(&query).send().await?;
    let table = Table::new(&page.items)
        .with_column("Time", |row| render_time(row.at))
        .with_column("Actor", |row| render_text(&row.entry.who))
        .with_column("Action", |row| render_label(&row.entry.action))
        .with_column("Target", |row| render_text(&row.entry.target))
        .with_column("Detail", |row| render_text(&row.entry.detail))
        .render("Nothing has been changed yet.");
    Ok(render_page(
        &user,
        "Audit log",
        EMPTY,
        html! { (table) (render_next_page_link(&user.url, page.next.as_deref())) },
    ))
}
