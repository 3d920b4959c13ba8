//! Incoming webhooks, under `/hooks`.

use axum::Json;
use axum::extract::{Request, State};
use beckon_api_types::deliveries::AcceptedDeliveries;
use beckon_domain::providers::Source;
use beckon_engine::MAX_BODY_BYTES;

use crate::body::{PUBLIC_POOL, read_body};
use crate::extract::Path;
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(receive_webhook, receive_endpoint_event)
}

/// Receives a provider's signed webhook.
#[utoipa::path(
    post, path = "/hooks/{source}/{connection}", tag = "hooks", security(()),
    params(("source" = String, Path), ("connection" = String, Path)),
    request_body(content = Object),
    responses((status = 200, description = "The events are stored durably", body = AcceptedDeliveries)),
)]
async fn receive_webhook(
    State(engine): State<SharedEngine>,
    Path((source, connection)): Path<(Source, String)>,
    request: Request,
) -> ApiResult<Json<AcceptedDeliveries>> {
    ingest_request(&engine, source, &connection, None, request).await
}

/// Receives an application's event at an endpoint's secret URL.
#[utoipa::path(
    post, path = "/hooks/{source}/{connection}/{key}", tag = "hooks", security(()),
    params(("source" = String, Path), ("connection" = String, Path), ("key" = String, Path)),
    request_body(content = Object),
    responses((status = 200, description = "The events are stored durably", body = AcceptedDeliveries)),
)]
async fn receive_endpoint_event(
    State(engine): State<SharedEngine>,
    Path((source, connection, key)): Path<(Source, String, String)>,
    request: Request,
) -> ApiResult<Json<AcceptedDeliveries>> {
    ingest_request(&engine, source, &connection, Some(&key), request).await
}

async fn ingest_request(
    engine: &SharedEngine,
    source: Source,
    connection: &str,
    url_key: Option<&str>,
    request: Request,
) -> ApiResult<Json<AcceptedDeliveries>> {
    let (parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body, MAX_BODY_BYTES, &PUBLIC_POOL).await?;
    let encoded_body = body.encoded.as_deref();
    Ok(Json(
        engine
            .ingress()
            .ingest_webhook(source, connection, url_key, &parts.headers, &body.decoded, encoded_body)
            .await?,
    ))
}
