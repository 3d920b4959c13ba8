//! The pull requests that Beckon owns.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::{EmptyRequest, ListQuery, Page};
use beckon_api_types::pull_requests::PullRequestView;
use beckon_domain::id::PullRequestId;

use crate::extract::{Admin, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_pull_requests, get_pull_request, retry_pull_request)
}

/// Lists the pull requests that Beckon has opened, newest first.
#[utoipa::path(
    get, path = "/v1/pull-requests", tag = "pull-requests",
    params(ListQuery),
    responses((status = 200, description = "One page", body = Page<PullRequestView>)),
)]
async fn list_pull_requests(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<PullRequestView>>> {
    Ok(Json(engine.pull_requests().list_pull_requests(&query).await?))
}

/// Returns one pull request. `id` is Beckon's id for it, not its number at the code host.
#[utoipa::path(
    get, path = "/v1/pull-requests/{id}", tag = "pull-requests",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The pull request", body = PullRequestView)),
)]
async fn get_pull_request(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path(id): Path<PullRequestId>,
) -> ApiResult<Json<PullRequestView>> {
    Ok(Json(engine.pull_requests().get_pull_request(id).await?))
}

/// Resets an open pull request's count of follow-ups, and reads its state from the code host again.
#[utoipa::path(
    post, path = "/v1/pull-requests/{id}/retry", tag = "pull-requests",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated pull request", body = PullRequestView)),
)]
async fn retry_pull_request(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<PullRequestId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<PullRequestView>> {
    let audit_entry = caller.build_audit_entry("retry", "pull-requests", id);
    Ok(Json(engine.pull_requests().retry_pull_request(id, &audit_entry).await?))
}
