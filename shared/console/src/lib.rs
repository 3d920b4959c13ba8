//! The web console: server-rendered pages over the JSON API.
//!
//! Pages call the API's router in process with the user's session, so the API does the authorization. `pages/` has the
//! read-only pages, `editor/` the forms, and `actions.rs` handles the buttons.

mod actions;
mod components;
mod current_user;
mod editor;
mod error;
mod form_data;
mod html;
mod in_process_transport;
mod pages;
mod security;
mod sign_in;
mod state;
mod urls;

use std::sync::Arc;

use axum::http::header;
use axum::routing::{MethodRouter, get, post};
use axum::{Router, middleware};
use beckon_engine::Engine;

use crate::state::ConsoleState;

/// Adds the console's routes to `api`, which must have the admin routes.
pub fn add_console_routes(api: Router, engine: Arc<Engine>) -> Router {
    let console = pages::build_router()
        .route("/sign-in", get(sign_in::show_sign_in).post(sign_in::sign_in_with_token))
        .route("/sign-in/oidc", get(sign_in::start_oidc_sign_in))
        .route("/sign-in/callback", get(sign_in::finish_oidc_sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/do", post(actions::run_action))
        .route("/suggestions", get(editor::list_suggestions))
        .route("/edit/{kind}", get(editor::open_editor).post(editor::submit_editor))
        .route("/console.css", serve_asset("text/css", include_str!("../assets/console.css")))
        .route("/console.js", serve_asset("text/javascript", include_str!("../assets/console.js")))
        .route("/icon.svg", serve_asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .route_layer(middleware::from_fn(security::apply_security_policy));
    console.with_state(ConsoleState { engine, api: api.clone() }).merge(api)
}

fn serve_asset(content_type: &'static str, content: &'static str) -> MethodRouter<ConsoleState> {
    get(async move || ([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "max-age=300")], content))
}
