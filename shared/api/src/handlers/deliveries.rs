//! The delivery log.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::deliveries::DeliveryView;

use crate::extract::{Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_deliveries, get_delivery, get_delivery_payload)
}

/// Lists the retained events, matched or not, newest first. Ticket descriptions are truncated.
#[utoipa::path(
    get, path = "/v1/deliveries", tag = "deliveries",
    params(ListQuery),
    responses((status = 200, description = "One page", body = Page<DeliveryView>)),
)]
async fn list_deliveries(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<DeliveryView>>> {
    Ok(Json(engine.deliveries().list_deliveries(&query).await?.convert_items()))
}

/// Returns one delivery.
#[utoipa::path(
    get, path = "/v1/deliveries/{id}", tag = "deliveries",
    params(("id" = String, Path)),
    responses((status = 200, description = "The delivery", body = DeliveryView)),
)]
async fn get_delivery(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path(id): Path<String>,
) -> ApiResult<Json<DeliveryView>> {
    Ok(Json(engine.deliveries().get_delivery(&id).await?.into()))
}

/// Returns the body of an unreadable delivery, or the full event of a truncated one.
#[utoipa::path(
    get, path = "/v1/deliveries/{id}/payload", tag = "deliveries",
    params(("id" = String, Path)),
    responses((status = 200, description = "The payload", content_type = "application/octet-stream")),
)]
async fn get_delivery_payload(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path(id): Path<String>,
) -> ApiResult<impl IntoResponse> {
    let payload = engine.deliveries().get_delivery_payload(&id).await?;
    Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], payload))
}
