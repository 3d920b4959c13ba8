//! The lease protocol for runners. A 409 means that the runner has lost the lease and must stop the job.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::jobs::JobView;
use beckon_api_types::runner::{Completion, LeaseRef, LeaseRequest, LeaseResponse, Progress, Renewal};
use beckon_domain::id::JobId;
use beckon_domain::job::Fence;
use beckon_engine::Error;

use crate::extract::{JsonBody, Path, Runner};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(lease_job, get_leased_job, start_job, renew_lease, complete_job, release_job)
}

/// Leases the oldest job that this agent may run. A job that is not started within a minute is queued again.
#[utoipa::path(
    post, path = "/v1/agent/lease", tag = "runners",
    request_body = LeaseRequest,
    responses((status = 200, description = "A lease, or null", body = LeaseResponse)),
)]
async fn lease_job(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<LeaseRequest>,
) -> ApiResult<Json<LeaseResponse>> {
    if let Some(requested_agent) = request.agent.filter(|name| *name != agent) {
        let message = format!("this is the token of agent `{agent}`, not of `{requested_agent}`");
        return Err(Error::Forbidden(message).into());
    }
    let lease = engine.leases().lease_job(&agent, Duration::from_secs(request.wait_seconds)).await?;
    Ok(Json(LeaseResponse { lease }))
}

/// Returns a job that this agent has leased, now or earlier.
#[utoipa::path(
    get, path = "/v1/agent/jobs/{id}", tag = "runners",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The job", body = JobView)),
)]
async fn get_leased_job(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
) -> ApiResult<Json<JobView>> {
    Ok(Json(engine.jobs().get_job(id, Some(&agent)).await?))
}

/// Marks a leased job as running. This must succeed before any work begins.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/start", tag = "runners",
    params(("id" = u64, Path)),
    request_body = LeaseRef,
    responses((status = 200, description = "The job is running", body = Renewal)),
)]
async fn start_job(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<LeaseRef>,
) -> ApiResult<Json<Renewal>> {
    let fence = Fence { agent: &agent, epoch: request.epoch };
    Ok(Json(engine.leases().start_job(id, fence).await?))
}

/// Renews the lease and charges the attempt's cost so far.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/heartbeat", tag = "runners",
    params(("id" = u64, Path)),
    request_body = Progress,
    responses((status = 200, description = "The lease is renewed", body = Renewal)),
)]
async fn renew_lease(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<Progress>,
) -> ApiResult<Json<Renewal>> {
    Ok(Json(engine.leases().heartbeat(id, &agent, request).await?))
}

/// Records the job's result. A repeated call keeps the first result.
///
/// A `lost` job accepts a result unless its work has been redone.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/complete", tag = "runners",
    params(("id" = u64, Path)),
    request_body = Completion,
    responses((status = 200, description = "The job", body = JobView)),
)]
async fn complete_job(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<Completion>,
) -> ApiResult<Json<JobView>> {
    let fence = Fence { agent: &agent, epoch: request.epoch };
    Ok(Json(engine.leases().complete_job(id, fence, request.result, request.observed).await?))
}

/// Ends the lease without a result, which frees the ticket. A running job becomes `lost`.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/release", tag = "runners",
    params(("id" = u64, Path)),
    request_body = Progress,
    responses((status = 204, description = "The lease has ended")),
)]
async fn release_job(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<Progress>,
) -> ApiResult<StatusCode> {
    engine.leases().release_job(id, &agent, request).await?;
    Ok(StatusCode::NO_CONTENT)
}
