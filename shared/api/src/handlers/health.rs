//! The readiness check.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::Readiness;

use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(check_health)
}

/// Responds with 503 while events cannot be stored.
#[utoipa::path(
    get, path = "/healthz", tag = "status", security(()),
    responses((status = 200, description = "The server is ready", body = Readiness)),
)]
async fn check_health(State(engine): State<SharedEngine>) -> ApiResult<Json<Readiness>> {
    engine.diagnostics().check_health().await?;
    Ok(Json(Readiness { status: "ready".to_owned() }))
}
