//! `/requests/{id}`: a natural-language request. Replies to it link here.

use axum::extract::Path;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::id::RequestId;
use maud::html;

use super::work::render_reports;
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::EMPTY;
use crate::html::links::{link_to_job, link_to_resource, link_to_run, link_to_task, link_to_ticket};
use crate::html::table::Properties;
use crate::html::widgets::{render_preformatted, render_section, render_text, render_time};

const MAX_TEXT_BYTES: usize = 12_000;

pub async fn show_request(user: CurrentUser, Path(id): Path<RequestId>) -> PageResult {
    let request = user.client.get_request(id).send().await?;
    let properties = Properties::default()
        .with("Requester", render_text(&request.person.name))
        .with("Ticket", request.ticket.as_ref().map(link_to_ticket))
        .with("Rule", request.rule.as_ref().map(|name| link_to_resource(&user.config, ResourceKind::Rules, name)))
        .with("Decision", request.decision.as_ref().map(render_text))
        .with("Job", request.started.jobs.first().copied().map(link_to_job))
        .with("Task", request.started.task.map(link_to_task))
        .with("Run", request.started.run.map(link_to_run))
        .with("Created", render_time(request.created_at));
    let body = html! {
        (properties.render())
        (render_section("Text", render_preformatted(&request.text, MAX_TEXT_BYTES)))
        (render_reports(request.reports.as_deref()))
    };
    Ok(render_page(&user, &format!("Request {id}"), EMPTY, body))
}
