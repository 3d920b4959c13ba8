//! The review queue: approving and rejecting jobs' proposed outputs.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::{EmptyRequest, ListQuery, Page};
use beckon_api_types::jobs::{JobView, RejectJobRequest};
use beckon_domain::id::JobId;
use beckon_domain::job::ReviewState;

use crate::extract::{Admin, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_reviews, approve_job, reject_job)
}

/// Lists the jobs whose proposed outputs wait for a review, newest first.
#[utoipa::path(
    get, path = "/v1/reviews", tag = "jobs",
    params(ListQuery),
    responses((status = 200, description = "One page", body = Page<JobView>)),
)]
async fn list_reviews(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<JobView>>> {
    Ok(Json(engine.reviews().list_reviews(&query).await?))
}

/// Approves and publishes a job's proposed outputs.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/approve", tag = "jobs",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated job", body = JobView)),
)]
async fn approve_job(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<JobView>> {
    let audit_entry = caller.build_audit_entry("approve", "jobs", id);
    Ok(Json(engine.reviews().review_job(id, &audit_entry, ReviewState::Approved, None).await?))
}

/// Rejects a job's proposed outputs. Nothing is published, the job fails, and its run ends as escalated.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/reject", tag = "jobs",
    params(("id" = u64, Path)),
    request_body = RejectJobRequest,
    responses((status = 200, description = "The updated job", body = JobView)),
)]
async fn reject_job(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<RejectJobRequest>,
) -> ApiResult<Json<JobView>> {
    let audit_entry = caller.build_audit_entry("reject", "jobs", id);
    Ok(Json(engine.reviews().review_job(id, &audit_entry, ReviewState::Rejected, request.note.as_deref()).await?))
}
