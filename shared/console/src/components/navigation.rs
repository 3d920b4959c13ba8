//! Links that change one query parameter of the current page: tabs and pagination.

use maud::{Html, html};

use crate::html::text::format_label;
use crate::urls::PageUrl;

pub fn render_next_page_link(url: &PageUrl, next_cursor: Option<&str>) -> Html {
    html! {
        @if let Some(cursor) = next_cursor {
            p { a.button href=(url.with_parameter("cursor", cursor)) { "Next page" } }
        }
    }
}

/// One tab for each of the `values` of `parameter`, after a tab named `default_label` that clears it.
pub fn render_tabs(url: &PageUrl, parameter: &str, default_label: &str, values: &[impl ToString]) -> Html {
    let render_tab = |value: &str, label: &str| {
        let is_selected = url.get_parameter(parameter) == value;
        html! { a href=(url.with_parameter(parameter, value)) aria-current=[is_selected.then_some("true")] { (label) } }
    };
    html! {
        nav.tabs aria-label=(format_label(parameter)) {
            (render_tab("", default_label))
            @for value in values.iter().map(ToString::to_string) { (render_tab(&value, &format_label(&value))) }
        }
    }
}
