//! `/pull-requests`, and the table of pull requests that the pages of runs, jobs and explanations show.

use beckon_api_types::pull_requests::PullRequestView;
use beckon_domain::code_host::PullRequestState;
use beckon_domain::id::PullRequestId;
use maud::{Html, html};

use super::work::render_work_list;
use crate::components::button::Button;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::EMPTY;
use crate::html::links::{link_to_external_url, link_to_job, link_to_run, link_to_ticket};
use crate::html::table::Table;
use crate::html::text::strip_backticks;
use crate::html::widgets::{render_badge, render_dollars, render_section, render_text};

pub async fn list_pull_requests(user: CurrentUser) -> PageResult {
    let page = user.client.list_pull_requests(&user.build_filtered_query()).send().await?;
    let table = render_table(&user, &page.items);
    Ok(render_work_list(&user, "Pull requests", PullRequestState::ALL, table, page.next.as_deref()))
}

/// Empty if there are no `ids`.
pub async fn load_pull_requests_section(user: &CurrentUser, ids: &[PullRequestId]) -> PageResult<Html> {
    let mut pull_requests = Vec::new();
    for &id in ids {
        pull_requests.push(user.client.get_pull_request(id).send().await?);
    }
    Ok(render_pull_requests_section(user, &pull_requests))
}

/// Empty if there are no `pull_requests`.
pub fn render_pull_requests_section(user: &CurrentUser, pull_requests: &[PullRequestView]) -> Html {
    if pull_requests.is_empty() { EMPTY } else { render_section("Pull requests", render_table(user, pull_requests)) }
}

fn render_table(user: &CurrentUser, pull_requests: &[PullRequestView]) -> Html {
    Table::new(pull_requests)
        .with_column("Pull request", |row| link_to_external_url(&row.url, &format!("{} #{}", row.repository, row.number)))
        .with_column("State", |row| {
            html! { (render_badge(row.state)) @if row.draft { " " (render_badge("draft")) } }
        })
        .with_column("Checks", |row| render_badge(row.checks))
        .with_column("Ticket", |row| row.ticket.as_ref().map(link_to_ticket))
        .with_column("Detail", |row| row.waiting.as_deref().map(strip_backticks).map(render_text))
        .with_column("Run or job", |row| row.run.map(link_to_run).or(row.job.map(link_to_job)))
        .with_column("Attempts", |row| render_text(row.attempts))
        .with_column("Cost", |row| render_dollars(row.cost))
        .with_actions(|row| {
            html! { @if row.needs_person { (Button::new("Retry", user.client.retry_pull_request(row.id)).render(user)) } }
        })
        .render("No pull requests match.")
}
