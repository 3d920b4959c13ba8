//! `/dead-letters`: queue messages that could not be processed.

use maud::html;

use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::components::navigation::render_next_page_link;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::EMPTY;
use crate::html::table::Table;
use crate::html::widgets::{render_label, render_text, render_time};

pub async fn list_dead_letters(user: CurrentUser) -> PageResult {
    let page = user.client.list_dead_letters(&user.build_page_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Time", |message| render_time(message.at))
        .with_column("Queue", |message| render_label(message.queue))
        .with_column("Error", |message| render_text(&message.error))
        .with_column("Message", |message| render_text(&message.excerpt))
        .with_actions(|message| {
            let retry = Button::new("Retry", user.client.retry_dead_letter(&message.id));
            let discard = Button::new("Discard", user.client.discard_dead_letter(&message.id));
            html! { (retry.render(&user)) (discard.with_confirmation("Discard this message?").render(&user)) }
        })
        .render("There are no dead letters.");
    let body = html! { (table) (render_next_page_link(&user.url, page.next.as_deref())) };
    Ok(render_page(&user, "Dead letters", EMPTY, body))
}
