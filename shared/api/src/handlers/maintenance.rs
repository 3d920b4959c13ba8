//! Erasing data and restoring backups.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::maintenance::{ErasureRequest, ErasureResult, RestoreRequest};
use beckon_engine::Error;

use crate::extract::{Admin, JsonBody, JsonBytes};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

const MAX_RESTORE_BODY_BYTES: usize = 8 << 20;

pub fn build_routes() -> Routes {
    routes!(erase_records, restore_backup)
}

/// Deletes the finished records of a ticket or a person.
#[utoipa::path(
    post, path = "/v1/erase", tag = "status",
    request_body = ErasureRequest,
    responses((status = 200, description = "The result for one page of records", body = ErasureResult)),
)]
async fn erase_records(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<ErasureRequest>,
) -> ApiResult<Json<ErasureResult>> {
    Ok(Json(engine.erasure().erase(&caller, request).await?))
}

/// Restores one batch of a backup into an unused account. `beckon restore` calls it.
#[utoipa::path(
    post, path = "/v1/restore", tag = "status",
    request_body = RestoreRequest,
    responses((status = 204, description = "The records are stored")),
)]
async fn restore_backup(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBytes(body): JsonBytes<MAX_RESTORE_BODY_BYTES>,
) -> ApiResult<StatusCode> {
    // The parser's error message is omitted, since it could quote a secret.
    let request: RestoreRequest<_> = serde_json::from_slice(&body).map_err(|error| {
        Error::Malformed(format!("the body is not a valid restore request, at column {}", error.column()))
    })?;
    let is_last_batch = request.last;
    engine.backups().restore_backup(&caller, request).await?;
    if is_last_batch {
        // The backup may have an earlier version of the built-in workflows.
        engine.resources().seed_defaults().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
