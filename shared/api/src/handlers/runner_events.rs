//! Events that a runner observes on its machine.

use axum::Json;
use axum::extract::State;
use beckon_api_types::runner::{AcceptedRunnerEvent, RunnerEvent};

use crate::extract::{JsonBody, Runner};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(submit_runner_event)
}

/// Submits an event for rules with `source: runner`.
#[utoipa::path(
    post, path = "/v1/agent/events", tag = "runners",
    request_body = RunnerEvent,
    responses((status = 200, description = "An object with the id of the stored `delivery`", body = Object)),
)]
async fn submit_runner_event(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<RunnerEvent>,
) -> ApiResult<Json<AcceptedRunnerEvent>> {
    Ok(Json(AcceptedRunnerEvent { delivery: engine.runner_api().submit_runner_event(&agent, request).await? }))
}
