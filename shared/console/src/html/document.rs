//! The HTML document around every page.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Html, html};

pub fn render_document(title: &str, body: Html) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Beckon" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" defer {}
            }
            body { (body) }
        }
    };
    axum::response::Html(document.into_string()).into_response()
}

pub fn render_brand() -> Html {
    html! { a.brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; "Beckon" } }
}

/// A page without the navigation menu.
pub fn render_standalone_page(title: &str, body: Html) -> Response {
    render_document(title, html! { main.standalone.stack { (render_brand()) h1 { (title) } (body) } })
}
