//! Natural-language requests, and evaluations of the model that decides them.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::requests::{ModelEvaluation, ModelEvaluationResult, RequestView};
use beckon_domain::id::RequestId;

use crate::extract::{Admin, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_requests, get_request, evaluate_model)
}

/// Lists requests, newest first.
#[utoipa::path(
    get, path = "/v1/requests", tag = "requests",
    params(ListQuery),
    responses((status = 200, description = "One page", body = Page<RequestView>)),
)]
async fn list_requests(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<RequestView>>> {
    Ok(Json(engine.requests().list_requests(&query).await?))
}

/// Returns one request.
#[utoipa::path(
    get, path = "/v1/requests/{id}", tag = "requests",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The request, with its replies", body = RequestView)),
)]
async fn get_request(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path(id): Path<RequestId>,
) -> ApiResult<Json<RequestView>> {
    Ok(Json(engine.requests().get_request(id).await?))
}

/// Decides a sample request with the account's model. No work is started, and the model call is charged.
#[utoipa::path(
    post, path = "/v1/trials", tag = "requests",
    request_body = ModelEvaluation,
    responses((status = 200, description = "The decision", body = ModelEvaluationResult)),
)]
async fn evaluate_model(
    _: Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<ModelEvaluation>,
) -> ApiResult<Json<ModelEvaluationResult>> {
    Ok(Json(engine.models().evaluate_model(request).await?))
}
