//! `/reviews`: the jobs that await review. Each is reviewed on its page in `jobs.rs`.

use beckon_domain::config::resources::ResourceKind;
use maud::html;

use crate::components::layout::render_page;
use crate::components::navigation::render_next_page_link;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::EMPTY;
use crate::html::links::{link_to_job, link_to_resource, link_to_ticket};
use crate::html::table::Table;
use crate::html::text::format_inline;
use crate::html::widgets::{render_label, render_text, render_time};

pub async fn list_reviews(user: CurrentUser) -> PageResult {
    let page = user.client.list_reviews(&user.build_page_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Job", |job| link_to_job(job.id))
        .with_column("Workflow", |job| link_to_resource(&user.config, ResourceKind::Workflows, &job.workflow))
        .with_column("Ticket", |job| job.ticket.as_ref().map(link_to_ticket))
        .with_column("Outputs", |job| {
            let kinds = job.result.iter().flat_map(|result| &result.outputs).map(|output| output.kind.as_str());
            render_label(Vec::from_iter(kinds).join(", "))
        })
        .with_column("Reasons", |job| job.review.as_ref().map(|review| render_text(review.reasons.join(", "))))
        .with_column("Findings", |job| job.review.as_ref().map(|review| render_text(format_inline(&review.severities))))
        .with_column("Expires", |job| job.review.as_ref().map(|review| render_time(review.until)))
        .with_actions(|job| html! { a.button href={ "/jobs/" (job.id) } { "Review" } })
        .render("No jobs await review.");
    Ok(render_page(&user, "Reviews", EMPTY, html! { (table) (render_next_page_link(&user.url, page.next.as_deref())) }))
}
