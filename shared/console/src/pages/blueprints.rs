//! `/blueprints`: starts a new rule from a description or a blueprint.

use beckon_domain::authoring::blueprints::Blueprint;
use maud::{Html, html};

use crate::components::button::render_csrf_input;
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::text::strip_backticks;
use crate::html::widgets::render_section;

/// The values of a blueprint's `category` and their headings, in display order.
const CATEGORIES: [(&str, &str); 5] =
    [("tracker", "Tracker"), ("code", "Code"), ("security", "Security"), ("upkeep", "Maintenance"), ("docs", "Docs")];

pub async fn list_blueprints(user: CurrentUser) -> PageResult {
    let blueprints = user.client.list_blueprints().send().await?.items;
    let body = html! {
        @if user.is_admin() { (render_section("From a description", render_brief_form(&user))) }
        @for (category, heading) in CATEGORIES { (render_section(heading, render_cards(&blueprints, category))) }
    };
    Ok(render_page(&user, "New rule", html! { a.button href="/edit/rules" { "Start from blank" } }, body))
}

fn render_brief_form(user: &CurrentUser) -> Html {
    html! {
        @if user.config.settings.provider.is_some() {
            form.row method="post" action="/edit/rules" {
                (render_csrf_input(user))
                input.grow name="brief" required aria-label="What the rule should do"
                    placeholder="Every weekday at 9 Singapore time, summarise open P0 issues in #ops";
                button.primary name="_step" value="brief" { "Generate a draft" }
            }
        } @else {
            p.muted {
                "To generate a rule from a sentence, connect a model and set it as the provider in the "
                a href="/edit/settings" { "settings" } "."
            }
        }
    }
}

fn render_cards(blueprints: &[Blueprint], category: &str) -> Html {
    html! {
        div.card-grid {
            @for blueprint in blueprints.iter().filter(|blueprint| blueprint.category == category) {
                a.card href={ "/edit/rules?blueprint=" (blueprint.name) } {
                    strong { (blueprint.title) }
                    span.muted { (strip_backticks(&blueprint.about)) }
                }
            }
        }
    }
}
