//! `/held`: held events, with buttons to replay or discard them.

use beckon_api_types::held_events::{HeldEventView, HeldQuery, HeldSelection};
use beckon_domain::config::resources::ResourceKind;
use maud::{Html, html};

use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::components::navigation::render_next_page_link;
use crate::current_user::{CurrentUser, PAGE_SIZE};
use crate::error::PageResult;
use crate::html::links::{link_to_resource, link_to_ticket_key};
use crate::html::table::Table;
use crate::html::widgets::{render_label, render_text, render_time};

pub async fn list_held_events(user: CurrentUser) -> PageResult {
    let query = HeldQuery {
        rule: user.url.find_parameter("rule"),
        connection: user.url.find_parameter("connection"),
        limit: Some(PAGE_SIZE),
        cursor: user.url.find_parameter("cursor"),
    };
    let page = user.client.list_held_events(&query).send().await?;
    let table = Table::new(&page.items)
        .with_column("Received", |event| render_time(event.received_at))
        .with_column("Rule", |event| link_to_resource(&user.config, ResourceKind::Rules, &event.rule))
        .with_column("Event", |event| render_label(event.event))
        .with_column("Ticket", |event| event.ticket.as_ref().map(link_to_ticket_key))
        .with_column("Reason", |event| render_text(&event.message))
        .with_column("Expires", |event| render_time(event.expires_at))
        .with_actions(|event| render_event_buttons(&user, event))
        .render(
            "There are no held events. An event is held during a pause, or when the daily cap or a budget is reached.",
        );
    let replay_all = Button::new("Replay all", user.client.replay_held_events(&HeldSelection::default()))
        .with_hidden_field("all:yaml", true)
        .with_confirmation("Start the work of every held event?");
    let actions = html! { @if !page.items.is_empty() { (replay_all.render(&user)) } };
    let body = html! { (table) (render_next_page_link(&user.url, page.next.as_deref())) };
    Ok(render_page(&user, "Held events", actions, body))
}

fn render_event_buttons(user: &CurrentUser, event: &HeldEventView) -> Html {
    let buttons = [
        Button::new("Replay", user.client.replay_held_events(&HeldSelection::default())),
        Button::new("Discard", user.client.discard_held_events(&HeldSelection::default())),
    ];
    let select_event = |button: Button| {
        button.with_hidden_field("deliveries:list", &event.delivery).with_hidden_field("rule", &event.rule)
    };
    html! { @for button in buttons { (select_event(button).render(user)) } }
}
