//! `/why`: explains why each rule did or did not fire on a ticket's events.

use beckon_api_types::connections::ConnectionStatus;
use beckon_api_types::diagnostics::{DeliveryExplanation, ExplainQuery};
use beckon_domain::config::Config;
use beckon_domain::config::resources::ResourceKind;
use maud::{Html, html};

use super::pull_requests::render_pull_requests_section;
use crate::components::explanations::render_explanations;
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::links::link_to_resource;
use crate::html::text::{format_label, strip_backticks};
use crate::html::widgets::{render_badge, render_empty_state, render_search_box, render_section, render_time};

pub fn render_explain_search_box() -> Html {
    render_search_box("/why", "about", "", "Explain a ticket key or URL")
}

pub async fn explain_ticket(user: CurrentUser) -> PageResult {
    let about = user.url.get_parameter("about");
    let explanation = user.client.explain_ticket(&ExplainQuery { about: about.to_owned() }).send().await?;
    let subject = match explanation.events.last() {
        Some(delivery) => delivery.ticket.as_deref().unwrap_or("this event"),
        None => about,
    };
    let connections = html! {
        ul.item-list {
            @for (name, status) in &explanation.connections { (render_connection(&user.config, name, status)) }
        }
    };
    let body = html! {
        (render_pull_requests_section(&user, &explanation.pull_requests))
        @if explanation.events.is_empty() {
            p.empty { "No event about it is on record. Check that the provider's webhook covers its project." }
        }
        @for delivery in explanation.events.iter().rev() { (render_delivery(delivery)) }
        (render_section("Connections", connections))
    };
    Ok(render_page(&user, &format!("Rule outcomes for {subject}"), render_explain_search_box(), body))
}

fn render_delivery(delivery: &DeliveryExplanation) -> Html {
    html! {
        section {
            h2 {
                @if let Some(kind) = delivery.event { (format_label(kind.as_str())) " " }
                span.muted {
                    @if let Some(actor) = delivery.actor.as_ref().filter(|actor| !actor.is_empty()) {
                        "by " (actor) ", "
                    }
                    (render_time(delivery.received_at))
                }
            }
            @match &delivery.note {
                Some(note) => { (render_empty_state(&strip_backticks(note))) }
                None => { (render_explanations(&delivery.explanations)) }
            }
            @if delivery.unlisted > 0 { p.muted { (delivery.unlisted) " more rules did not match." } }
        }
    }
}

fn render_connection(config: &Config, name: &str, status: &ConnectionStatus) -> Html {
    html! {
        li {
            (render_badge(status.health))
            div {
                (link_to_resource(config, ResourceKind::Connections, name)) " "
                span.muted {
                    @match &status.last_event {
                        Some(event) => { "Last event " (render_time(event.at)) }
                        None => { "No event has been received." }
                    }
                }
                @if let Some(error) = &status.error { p.muted { (error) } }
                @if let Some(rejection) = &status.last_rejection {
                    p.muted { "A webhook was rejected at " (render_time(rejection.at)) ": " (rejection.reason) }
                }
            }
        }
    }
}
