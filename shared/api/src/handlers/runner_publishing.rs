//! The calls with which a runner publishes a job's approved commits.

use axum::Json;
use axum::extract::State;
use beckon_api_types::runner::{OpenedPullRequest, PushPermission, PushRequest, RepositoryRef};
use beckon_domain::id::JobId;
use beckon_domain::job::Fence;

use crate::extract::{JsonBody, Path, Runner};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(prepare_push, open_pull_request)
}

/// Announces a push. It is refused with 409 if the branch's pull request is merged or closed. Idempotent.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/push", tag = "runners",
    params(("id" = u64, Path)),
    request_body = PushRequest,
    responses((status = 200, description = "Whether the push is still required", body = PushPermission)),
)]
async fn prepare_push(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<PushRequest>,
) -> ApiResult<Json<PushPermission>> {
    Ok(Json(engine.publisher().prepare_push(id, &agent, request).await?))
}

/// Opens the pull request of a job that is being published, after its commits are pushed. Idempotent.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/pull-request", tag = "runners",
    params(("id" = u64, Path)),
    request_body = RepositoryRef,
    responses((status = 200, description = "The pull request", body = OpenedPullRequest)),
)]
async fn open_pull_request(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<RepositoryRef>,
) -> ApiResult<Json<OpenedPullRequest>> {
    let fence = Fence { agent: &agent, epoch: request.epoch };
    let url = engine.publisher().open_pull_request(id, fence, request.repository.as_deref()).await?;
    Ok(Json(OpenedPullRequest { url }))
}
