//! Parts that the pages of tasks, runs, jobs and requests share.

use axum::response::Response;
use beckon_api_types::client::Call;
use beckon_api_types::jobs::JobView;
use beckon_api_types::reports::ReportView;
use maud::{Html, html};

use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::components::navigation::{render_next_page_link, render_tabs};
use crate::current_user::CurrentUser;
use crate::html::EMPTY;
use crate::html::table::Table;
use crate::html::text::format_inline;
use crate::html::widgets::{render_badge, render_label, render_search_box, render_section, render_text, render_time};

/// A list page with a tab for each of `states` and a search by ticket.
pub fn render_work_list(
    user: &CurrentUser,
    title: &str,
    states: &[impl ToString],
    table: Html,
    next_cursor: Option<&str>,
) -> Response {
    let url = &user.url;
    let search_box = render_search_box(&url.path, "ticket", url.get_parameter("ticket"), "Ticket key");
    let body = html! {
        (render_tabs(url, "state", "All", states))
        (table)
        (render_next_page_link(url, next_cursor))
    };
    render_page(user, title, search_box, body)
}

pub fn render_cancel_button<R>(user: &CurrentUser, call: Call<'_, R>) -> Html {
    Button::new("Cancel", call).with_confirmation("Cancel this work?").render(user)
}

/// The job's state, with a failed push distinguished from other failures.
pub fn get_job_status(job: &JobView) -> &'static str {
    if job.push_error.is_some() { "push_failed" } else { job.state.as_str() }
}

/// A banner with the reason and a button that retries the push. Empty unless the push of `job` has failed.
pub fn render_push_failure(user: &CurrentUser, job: &JobView) -> Html {
    let Some(error) = &job.push_error else { return EMPTY };
    let retry = Button::new("Retry", user.client.retry_job(job.id)).with_primary_style();
    html! { div.banner { span { strong { "The push failed." } " " (error) } (retry.render(user)) } }
}

/// Empty if there are no reports.
pub fn render_reports(reports: Option<&[ReportView]>) -> Html {
    let Some(reports @ [_, ..]) = reports else { return EMPTY };
    let table = Table::new(reports)
        .with_column("Time", |report| render_time(report.created_at))
        .with_column("Type", |report| render_label(report.kind))
        .with_column("State", |report| render_badge(report.state))
        .with_column("Targets", |report| {
            render_text(format_inline(&Vec::from_iter(report.deliveries.iter().map(|delivery| &delivery.target))))
        })
        .with_column("Error", |report| {
            let errors = report.deliveries.iter().filter_map(|delivery| delivery.error.as_deref());
            render_text(Vec::from_iter(errors).join(", "))
        });
    render_section("Reports", table.render(""))
}
