//! Listing, replaying and discarding held events.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::Page;
use beckon_api_types::held_events::{HeldEventView, HeldQuery, HeldSelection, ReleaseResult};

use crate::extract::{Admin, JsonBody, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_held_events, replay_held_events, discard_held_events)
}

/// Lists held events, newest first, with one item for each event and rule.
#[utoipa::path(
    get, path = "/v1/held", tag = "held",
    params(HeldQuery),
    responses((status = 200, description = "One page", body = Page<HeldEventView>)),
)]
async fn list_held_events(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<HeldQuery>,
) -> ApiResult<Json<Page<HeldEventView>>> {
    Ok(Json(engine.held_events().list_held_events(query).await?.convert_items()))
}

/// Replays the oldest 1,000 selected events. An event that still cannot start is held again.
#[utoipa::path(
    post, path = "/v1/held/replay", tag = "held",
    request_body = HeldSelection,
    responses((status = 200, description = "The counts", body = ReleaseResult)),
)]
async fn replay_held_events(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<HeldSelection>,
) -> ApiResult<Json<ReleaseResult>> {
    Ok(Json(engine.replay().replay_held_events(&caller, request).await?))
}

/// Discards the oldest 1,000 selected events.
#[utoipa::path(
    post, path = "/v1/held/discard", tag = "held",
    request_body = HeldSelection,
    responses((status = 200, description = "The counts", body = ReleaseResult)),
)]
async fn discard_held_events(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<HeldSelection>,
) -> ApiResult<Json<ReleaseResult>> {
    Ok(Json(engine.held_events().discard_held_events(&caller, request).await?))
}
