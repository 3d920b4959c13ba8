//! The checklist that the overview shows until the first job exists.

use beckon_domain::config::Config;
use maud::{Html, html};

use crate::html::widgets::render_badge;

struct SetupStep {
    is_done: bool,
    path: &'static str,
    title: &'static str,
    instructions: &'static str,
}

pub fn render_setup_guide(config: &Config) -> Html {
    let steps = [
        SetupStep {
            is_done: !config.connections.is_empty(),
            path: "/edit/connections",
            title: "Connect a source",
            instructions: "Then give the provider the webhook URL that the connection shows.",
        },
        SetupStep {
            is_done: !config.agents.is_empty(),
            path: "/edit/agents",
            title: "Add an agent",
            instructions: "Give it the role engineer, create its token, and run “beckon agent --driver claude” in your \
                           repository.",
        },
        SetupStep {
            is_done: !config.rules.is_empty(),
            path: "/blueprints",
            title: "Create a rule",
            instructions: "Start from a blueprint, and simulate it before you save.",
        },
        SetupStep {
            is_done: false,
            path: "/deliveries",
            title: "Send an event",
            instructions: "Create a ticket, and see each rule's outcome.",
        },
    ];
    html! {
        section.card {
            h2 { "Set up your first rule" }
            ol.item-list {
                @for step in steps {
                    li {
                        (render_badge(if step.is_done { "done" } else { "to_do" }))
                        div { a href=(step.path) { (step.title) } p.muted { (step.instructions) } }
                    }
                }
            }
        }
    }
}
