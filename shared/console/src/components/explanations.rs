//! The list of why each rule did or did not fire, on the `/why` page and in simulations.

use beckon_domain::authoring::explanation::RuleExplanation;
use maud::{Html, html};

use crate::html::links::link_to_started_work;
use crate::html::text::strip_backticks;
use crate::html::widgets::render_badge;

pub fn render_explanations(explanations: &[RuleExplanation]) -> Html {
    html! {
        ul.item-list {
            @for explanation in explanations {
                li {
                    (render_badge(explanation.finding))
                    div {
                        strong { (explanation.rule) } " " (strip_backticks(&explanation.message)) " "
                        @if let Some(started) = &explanation.started { (link_to_started_work(started)) }
                        @for note in &explanation.notes { p.muted { (strip_backticks(note)) } }
                    }
                }
            }
        }
    }
}
