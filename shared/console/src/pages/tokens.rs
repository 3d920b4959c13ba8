//! `/tokens`: creating and revoking API tokens.

use beckon_api_types::tokens::{Scope, TokenRequest};
use maud::{Html, html};

use crate::components::button::{Button, ResultView};
use crate::components::layout::render_page;
use crate::components::navigation::render_next_page_link;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::table::Table;
use crate::html::text::format_label;
use crate::html::widgets::{render_badge, render_text, render_time};

pub async fn list_tokens(user: CurrentUser) -> PageResult {
    let page = user.client.list_tokens(&user.build_page_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Name", |token| render_text(&token.name))
        .with_column("Scope", |token| render_badge(token.scope))
        .with_column("Created", |token| render_time(token.created_at))
        .with_actions(|token| {
            let revoke = Button::new("Revoke", user.client.revoke_token(&token.name));
            revoke.with_confirmation("The token stops working immediately.").render(&user)
        })
        .render("There are no tokens.");
    let body = html! { (table) (render_next_page_link(&user.url, page.next.as_deref())) };
    Ok(render_page(&user, "Tokens", render_create_form(&user), body))
}

fn render_create_form(user: &CurrentUser) -> Html {
    let scope_input = html! {
        select name="scope" aria-label="Scope" {
            @for scope in [Scope::Viewer, Scope::Admin, Scope::App] {
                option value=(scope) { (format_label(&scope.to_string())) }
            }
        }
    };
    Button::new("New token", user.client.create_token(&TokenRequest { name: String::new(), scope: Scope::Viewer }))
        .with_text_input("name", "Name")
        .with_inputs(scope_input)
        .with_result_view(ResultView::Token)
        .with_primary_style()
        .render(user)
}
