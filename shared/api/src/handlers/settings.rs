//! The account settings.

use axum::Json;
use axum::extract::State;
use beckon_domain::config::resources::Settings;
use serde_json::Value;

use crate::extract::{Admin, JsonBody, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(get_settings, patch_settings)
}

/// Returns the account settings.
#[utoipa::path(
    get, path = "/v1/settings", tag = "settings",
    responses((status = 200, description = "The settings", body = Settings)),
)]
async fn get_settings(_: Reader, State(engine): State<SharedEngine>) -> ApiResult<Json<Settings>> {
    Ok(Json(engine.config().load_config().await?.settings.clone()))
}

/// Changes the settings that are in the body.
#[utoipa::path(
    patch, path = "/v1/settings", tag = "settings",
    request_body = Settings,
    responses((status = 200, description = "The updated settings", body = Settings)),
)]
async fn patch_settings(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBody(patch): JsonBody<Value>,
) -> ApiResult<Json<Settings>> {
    Ok(Json(engine.config().patch_settings(&caller, patch).await?))
}
