//! `/deliveries`: received events.

use beckon_domain::delivery::DeliveryState;
use maud::html;

use super::why::render_explain_search_box;
use crate::components::layout::render_page;
use crate::components::navigation::{render_next_page_link, render_tabs};
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::links::link_with_summary;
use crate::html::table::Table;
use crate::html::widgets::{render_badge, render_label, render_text, render_time};

pub async fn list_deliveries(user: CurrentUser) -> PageResult {
    let page = user.client.list_deliveries(&user.build_filtered_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Received", |delivery| render_time(delivery.received_at))
        .with_column("State", |delivery| render_badge(delivery.state))
        .with_column("Connection", |delivery| render_text(&delivery.connection))
        .with_column("Event", |delivery| match &delivery.event {
            Some(event) => render_label(event.kind),
            None => render_label(&delivery.provider_event),
        })
        .with_column("Ticket", |delivery| {
            let ticket = delivery.event.as_ref()?.ticket.as_ref()?;
            Some(link_with_summary(&ticket.url, &ticket.key, &ticket.summary))
        })
        .with_column("Rules", |delivery| match &delivery.problem {
            Some(problem) => render_text(problem),
            None => {
                render_text(Vec::from_iter(delivery.outcomes.iter().map(|outcome| outcome.rule.as_str())).join(", "))
            }
        })
        .with_actions(|delivery| html! { a.button href={ "/why?about=" (delivery.id) } { "Explain" } })
        .render("No deliveries match.");
    let body = html! {
        (render_tabs(&user.url, "state", "All", DeliveryState::ALL))
        (table)
        (render_next_page_link(&user.url, page.next.as_deref()))
    };
    Ok(render_page(&user, "Deliveries", render_explain_search_box(), body))
}
