//! The layout of a signed-in page: the sidebar menu, the pause banner and the title bar.

use axum::response::Response;
use maud::{Html, html};

use super::button::{Button, render_csrf_input};
use crate::current_user::CurrentUser;
use crate::html::document::{render_brand, render_document};

struct MenuSection {
    heading: Option<&'static str>,
    /// Labels and paths.
    links: &'static [(&'static str, &'static str)],
}

const MENU: [MenuSection; 4] = [
    MenuSection { heading: None, links: &[("Overview", "/"), ("Rules", "/rules")] },
    MenuSection {
        heading: Some("Work"),
        links: &[
            ("Tasks", "/tasks"),
            ("Runs", "/runs"),
            ("Jobs", "/jobs"),
            ("Pull requests", "/pull-requests"),
            ("Reviews", "/reviews"),
        ],
    },
    MenuSection {
        heading: Some("Events"),
        links: &[("Deliveries", "/deliveries"), ("Held", "/held"), ("Dead letters", "/dead-letters")],
    },
    MenuSection {
        heading: Some("Settings"),
        links: &[
            ("General", "/edit/settings"),
            ("Connections", "/connections"),
            ("Workspaces", "/workspaces"),
            ("People", "/people"),
            ("Workflows", "/workflows"),
            ("Playbooks", "/playbooks"),
            ("Agents", "/agents"),
            ("Tokens", "/tokens"),
            ("Spend", "/spend"),
            ("Audit log", "/audit"),
        ],
    },
];

/// `actions` are displayed beside the title.
pub fn render_page(user: &CurrentUser, title: &str, actions: Html, body: Html) -> Response {
    let content = html! {
        a.skip-link href="#main" { "Skip to content" }
        (render_sidebar(user))
        main #main {
            @if user.config.settings.paused { (render_pause_banner(user)) }
            div.title { h1 { (title) } div.row { (actions) } }
            (body)
        }
    };
    render_document(title, content)
}

fn render_sidebar(user: &CurrentUser) -> Html {
    let active_section = get_section_name(&user.url.path);
    let is_accessible = |path: &str| user.is_admin() || path != "/tokens";
    html! {
        header.sidebar {
            (render_brand())
            button.menu type="button" aria-expanded="false" aria-controls="menu" { "Menu" }
            nav #menu aria-label="Pages" {
                @for section in MENU {
                    @if let Some(heading) = section.heading { p { (heading) } }
                    @for (label, path) in section.links.iter().filter(|(_, path)| is_accessible(path)) {
                        @let is_active = get_section_name(path) == active_section;
                        a href=(path) aria-current=[is_active.then_some("page")] { (label) }
                    }
                }
                form.current-user method="post" action="/sign-out" {
                    (render_csrf_input(user))
                    span { (user.caller.name) br; small { (user.caller.scope) } }
                    button { "Sign out" }
                }
            }
        }
    }
}

/// The first segment of the menu link that is highlighted on the page at `path`, ignoring `/edit`.
fn get_section_name(path: &str) -> &str {
    match path.strip_prefix("/edit").unwrap_or(path).split('/').nth(1).unwrap_or_default() {
        "why" => "deliveries",
        "blueprints" => "rules",
        segment => segment,
    }
}

fn render_pause_banner(user: &CurrentUser) -> Html {
    let resume_button = Button::new("Resume", user.client.patch_settings(&())).with_hidden_field("paused:yaml", false);
    html! {
        div.banner role="status" {
            span {
                "The account is paused, so events are " a href="/held" { "held" } ". Resuming does not replay them."
            }
            (resume_button.render(user))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detail_pages_and_editors_highlight_the_link_of_their_list() {
        let paths = ["/", "/jobs/3", "/edit/rules", "/blueprints", "/why", "/rules/editorial"];
        assert_eq!(paths.map(get_section_name), ["", "jobs", "rules", "rules", "deliveries", "rules"]);
    }
}
