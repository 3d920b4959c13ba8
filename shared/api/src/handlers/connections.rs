//! Testing and pausing connections, registering their webhooks, and managing endpoints' URLs.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::{EmptyRequest, Page};
use beckon_api_types::connections::{ConnectionStatus, ConnectionView, EndpointUrl, LookupQuery, WebhookRegistration};
use beckon_api_types::resources::{PauseRequest, ResourceView};
use beckon_domain::providers::Connection;
use beckon_domain::ticket::Named;
use beckon_engine::LookupKind;

use super::resource_views::{ResourceResponse, build_resource_response};
use crate::extract::{Admin, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(
        test_connection,
        register_webhook,
        look_up_names,
        pause_connection,
        resume_connection,
        reveal_endpoint_url,
        rotate_endpoint_url,
        revoke_endpoint_url,
    )
}

/// Calls the provider to check the credentials. For a dedicated account, it also recreates a deleted assignment rule.
#[utoipa::path(
    post, path = "/v1/connections/{name}/test", tag = "connections",
    params(("name" = String, Path)),
    responses((status = 200, description = "The status, with `verified` or an `error`", body = ConnectionStatus)),
)]
async fn test_connection(
    _: Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
) -> ApiResult<Json<ConnectionStatus>> {
    Ok(Json(engine.connections().test_connection(&name).await?))
}

/// Creates or updates the webhook at the provider. The connection's account must be an admin there.
#[utoipa::path(
    post, path = "/v1/connections/{name}/webhook", tag = "connections",
    params(("name" = String, Path)),
    request_body = WebhookRegistration,
    responses((status = 200, description = "The webhook is registered", body = WebhookRegistration)),
)]
async fn register_webhook(
    _: Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<WebhookRegistration>,
) -> ApiResult<Json<WebhookRegistration>> {
    let url = engine.connections().register_webhook(&name, request.url.as_deref()).await?;
    Ok(Json(WebhookRegistration { url: Some(url) }))
}

/// Lists the provider's `projects`, `issue-types`, `statuses`, `labels` or `users` whose name contains `query`.
#[utoipa::path(
    get, path = "/v1/connections/{name}/lookup/{what}", tag = "connections",
    params(("name" = String, Path), ("what" = String, Path), ("query" = Option<String>, Query)),
    responses((status = 200, description = "All matches", body = Page<Named>)),
)]
async fn look_up_names(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path((name, what)): Path<(String, LookupKind)>,
    Query(query): Query<LookupQuery>,
) -> ApiResult<Json<Page<Named>>> {
    Ok(Json(Page::from_all(engine.connections().look_up_names(&name, what, &query.query).await?)))
}

/// Pauses a connection. Its events are still acknowledged, and are held.
#[utoipa::path(
    post, path = "/v1/connections/{name}/pause", tag = "connections",
    params(("name" = String, Path)),
    request_body = PauseRequest,
    responses((status = 200, description = "The updated connection", body = ResourceView<ConnectionView>)),
)]
async fn pause_connection(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<PauseRequest>,
) -> ApiResult<ResourceResponse<ConnectionView>> {
    engine.controls().pause_connection(&caller, &name, request.reason.as_deref()).await?;
    build_resource_response(&engine, engine.resources().get_resource::<Connection>(&name).await?).await
}

/// Resumes a connection. Held events are not replayed.
#[utoipa::path(
    post, path = "/v1/connections/{name}/resume", tag = "connections",
    params(("name" = String, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated connection", body = ResourceView<ConnectionView>)),
)]
async fn resume_connection(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<ResourceResponse<ConnectionView>> {
    engine.controls().resume_connection(&caller, &name).await?;
    build_resource_response(&engine, engine.resources().get_resource::<Connection>(&name).await?).await
}

/// Returns an endpoint's secret URL, which remains valid.
#[utoipa::path(
    post, path = "/v1/connections/{name}/reveal", tag = "connections",
    params(("name" = String, Path)),
    responses((status = 200, description = "The URL", body = EndpointUrl)),
)]
async fn reveal_endpoint_url(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
) -> ApiResult<Json<EndpointUrl>> {
    Ok(Json(engine.endpoints().reveal_url(&caller, &name).await?))
}

/// Generates a new URL for an endpoint. The previous URL stops working immediately.
#[utoipa::path(
    post, path = "/v1/connections/{name}/rotate", tag = "connections",
    params(("name" = String, Path)),
    responses((status = 200, description = "The new URL", body = EndpointUrl)),
)]
async fn rotate_endpoint_url(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
) -> ApiResult<Json<EndpointUrl>> {
    Ok(Json(engine.endpoints().rotate_url(&caller, &name).await?))
}

/// Revokes an endpoint's URL. The endpoint has no URL until it is rotated.
#[utoipa::path(
    post, path = "/v1/connections/{name}/revoke", tag = "connections",
    params(("name" = String, Path)),
    responses((status = 200, description = "`path` and `url` are null", body = EndpointUrl)),
)]
async fn revoke_endpoint_url(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
) -> ApiResult<Json<EndpointUrl>> {
    Ok(Json(engine.endpoints().revoke_url(&caller, &name).await?))
}
