//! Jobs for admins: listing, starting, cancelling, retrying and answering them, and their transcripts and diffs.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::{EmptyRequest, ListQuery, Page};
use beckon_api_types::jobs::{AnswerRequest, JobDiff, JobRequest, JobView, Transcript, TranscriptQuery};
use beckon_domain::id::JobId;

use crate::extract::{Admin, IdempotencyKey, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_jobs, get_job, create_job, cancel_job, retry_job, answer_job, get_job_transcript, get_job_diff)
}

/// Lists jobs, newest first.
#[utoipa::path(
    get, path = "/v1/jobs", tag = "jobs",
    params(ListQuery),
    responses((status = 200, description = "One page", body = Page<JobView>)),
)]
async fn list_jobs(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<JobView>>> {
    Ok(Json(engine.jobs().list_jobs(&query).await?))
}

/// Returns one job.
#[utoipa::path(
    get, path = "/v1/jobs/{id}", tag = "jobs",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The job, with its prompt", body = JobView)),
)]
async fn get_job(_: Reader, State(engine): State<SharedEngine>, Path(id): Path<JobId>) -> ApiResult<Json<JobView>> {
    Ok(Json(engine.jobs().get_job(id, None).await?))
}

/// Queues a job without a rule.
#[utoipa::path(
    post, path = "/v1/jobs", tag = "jobs",
    params(("Idempotency-Key" = Option<String>, Header)),
    request_body = JobRequest,
    responses((status = 201, description = "The job", body = JobView)),
)]
async fn create_job(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(request): JsonBody<JobRequest>,
) -> ApiResult<(StatusCode, Json<JobView>)> {
    Ok((StatusCode::CREATED, Json(engine.manual_start().create_job(&caller, request, key.as_deref()).await?)))
}

/// Cancels a job. If it is running, its runner stops the agent at the next heartbeat.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/cancel", tag = "jobs",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated job", body = JobView)),
)]
async fn cancel_job(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<JobView>> {
    let audit_entry = caller.build_audit_entry("cancel", "jobs", id);
    Ok(Json(engine.jobs().cancel_job(id, &audit_entry).await?))
}

/// Queues a job whose push failed, to publish its commits with the current configuration. No agent runs.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/retry", tag = "jobs",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated job", body = JobView)),
)]
async fn retry_job(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<JobView>> {
    let audit_entry = caller.build_audit_entry("retry", "jobs", id);
    Ok(Json(engine.jobs().retry_job(id, &audit_entry).await?))
}

/// Answers a job's question and queues the job again.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/answer", tag = "jobs",
    params(("id" = u64, Path)),
    request_body = AnswerRequest,
    responses((status = 200, description = "The updated job", body = JobView)),
)]
async fn answer_job(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<AnswerRequest>,
) -> ApiResult<Json<JobView>> {
    let audit_entry = caller.build_audit_entry("answer", "jobs", id);
    Ok(Json(engine.jobs().answer_job(id, &audit_entry, &request.answer).await?))
}

/// Reads a job's transcript from the start, or from `cursor`.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/logs", tag = "jobs",
    params(("id" = u64, Path), ("cursor" = Option<String>, Query)),
    responses((status = 200, description = "A part of the transcript", body = Transcript)),
)]
async fn get_job_transcript(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    Query(query): Query<TranscriptQuery>,
) -> ApiResult<Json<Transcript>> {
    Ok(Json(engine.artifacts().get_transcript(id, query.cursor).await?))
}

/// Returns the changes of the job and of the steps before it, up to 3 MiB.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/diff", tag = "jobs",
    params(("id" = u64, Path)),
    responses((status = 200, description = "An object with `diff`, in git's format", body = Object)),
)]
async fn get_job_diff(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
) -> ApiResult<Json<JobDiff>> {
    let diff = engine.artifacts().get_commits(id, None, "diff").await?;
    Ok(Json(JobDiff { diff: String::from_utf8_lossy(&diff).into_owned() }))
}
