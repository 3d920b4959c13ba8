//! The list and detail pages, one module for each menu entry, and their routes.

mod audit_log;
mod blueprints;
mod dead_letters;
mod deliveries;
mod held_events;
mod jobs;
mod overview;
mod pull_requests;
mod requests;
mod resources;
mod reviews;
mod rules;
mod runs;
mod spend;
mod tasks;
mod tokens;
mod why;
mod work;

use axum::Router;
use axum::extract::Path;
use axum::response::Redirect;
use axum::routing::get;
use beckon_domain::config::resources::ResourceKind;

use crate::state::ConsoleState;
use crate::urls::encode_component;

pub fn build_router() -> Router<ConsoleState> {
    let mut router = Router::new()
        .route("/", get(overview::show_overview))
        .route("/rules", get(rules::list_rules))
        .route("/rules/{name}", get(rules::show_rule))
        .route("/blueprints", get(blueprints::list_blueprints))
        .route("/tasks", get(tasks::list_tasks))
        .route("/tasks/{id}", get(tasks::show_task))
        .route("/runs", get(runs::list_runs))
        .route("/runs/{id}", get(runs::show_run))
        .route("/jobs", get(jobs::list_jobs))
        .route("/jobs/{id}", get(jobs::show_job))
        .route("/pull-requests", get(pull_requests::list_pull_requests))
        .route("/requests/{id}", get(requests::show_request))
        .route("/reviews", get(reviews::list_reviews))
        .route("/deliveries", get(deliveries::list_deliveries))
        .route("/why", get(why::explain_ticket))
        .route("/held", get(held_events::list_held_events))
        .route("/dead-letters", get(dead_letters::list_dead_letters))
        .route("/connections", get(resources::list_connections))
        .route("/workspaces", get(resources::list_workspaces))
        .route("/people", get(resources::list_people))
        .route("/workflows", get(resources::list_workflows))
        .route("/playbooks", get(resources::list_playbooks))
        .route("/agents", get(resources::list_agents))
        .route("/tokens", get(tokens::list_tokens))
        .route("/spend", get(spend::list_spend))
        .route("/audit", get(audit_log::list_audit_entries));
    // For every resource but a rule, the editor is the detail page.
    for &kind in ResourceKind::ALL.iter().filter(|kind| **kind != ResourceKind::Rules) {
        let redirect_to_editor = async move |Path(name): Path<String>| {
            Redirect::to(&format!("/edit/{kind}?name={}", encode_component(&name)))
        };
        router = router.route(&format!("/{kind}/{{name}}"), get(redirect_to_editor));
    }
    router
}
