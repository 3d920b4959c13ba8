//! The request handlers, one module for each feature. A handler's name is its OpenAPI `operationId`.
//!
//! To add a route, write its handler, list it in its module's `build_routes`, and add it to `beckon_api_types::routes`.

mod audit_log;
mod authoring;
mod connections;
mod deliveries;
mod diagnostics;
mod health;
mod held_events;
mod job_tools;
mod jobs;
mod maintenance;
mod pull_requests;
mod queues;
mod reports;
mod requests;
mod resource_views;
mod resources;
mod reviews;
mod revisions;
mod rule_state;
mod rules;
mod runner_artifacts;
mod runner_events;
mod runner_leases;
mod runner_publishing;
mod runs;
mod settings;
mod spend;
mod tasks;
mod tokens;
mod webhooks;

use crate::routing::Routes;

pub fn build_webhook_routes() -> Routes {
    webhooks::build_routes()
}

pub fn build_admin_routes() -> Routes {
    Routes::merge_all([
        audit_log::build_routes(),
        authoring::build_routes(),
        connections::build_routes(),
        deliveries::build_routes(),
        diagnostics::build_routes(),
        health::build_routes(),
        held_events::build_routes(),
        jobs::build_routes(),
        maintenance::build_routes(),
        pull_requests::build_routes(),
        queues::build_routes(),
        reports::build_routes(),
        requests::build_routes(),
        resources::build_routes(),
        reviews::build_routes(),
        revisions::build_routes(),
        rule_state::build_routes(),
        rules::build_routes(),
        runs::build_routes(),
        settings::build_routes(),
        spend::build_routes(),
        tasks::build_routes(),
        tokens::build_routes(),
    ])
    .with_json_memory_limit()
}

pub fn build_runner_routes() -> Routes {
    Routes::merge_all([
        job_tools::build_routes(),
        runner_artifacts::build_routes(),
        runner_events::build_routes(),
        runner_leases::build_routes(),
        runner_publishing::build_routes(),
    ])
    .with_json_memory_limit()
}
