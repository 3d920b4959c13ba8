//! What a runner uploads and downloads during a job: transcripts, commits and git credentials.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::runner::{LeaseRef, Remote, RepositoryRef, TranscriptChunk};
use beckon_domain::id::JobId;
use beckon_domain::job::{Commits, Fence};

use crate::extract::{JsonBody, LimitedBytes, Path, Query, Runner};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(append_transcript, get_remote, upload_commits, download_commits)
}

/// Stores a chunk of the job's transcript.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/transcript", tag = "runners",
    params(("id" = u64, Path)),
    request_body = TranscriptChunk,
    responses((status = 204, description = "The chunk is stored")),
)]
async fn append_transcript(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<TranscriptChunk>,
) -> ApiResult<StatusCode> {
    engine.artifacts().append_transcript(id, &agent, request).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns the URL of the job's repository and a token for it.
#[utoipa::path(
    post, path = "/v1/agent/jobs/{id}/checkout", tag = "runners",
    params(("id" = u64, Path)),
    request_body = RepositoryRef,
    responses((status = 200, description = "The job's git remote", body = Remote)),
)]
async fn get_remote(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path(id): Path<JobId>,
    JsonBody(request): JsonBody<RepositoryRef>,
) -> ApiResult<Json<Remote>> {
    let fence = Fence { agent: &agent, epoch: request.epoch };
    Ok(Json(engine.runner_api().get_remote(id, fence, request.repository.as_deref()).await?))
}

/// Stores up to 3 MiB: a numbered part of the job's git bundle, or its `diff`.
#[utoipa::path(
    put, path = "/v1/agent/jobs/{id}/commits/{part}", tag = "runners",
    params(("id" = u64, Path), ("part" = String, Path), ("epoch" = u32, Query)),
    request_body(content = Vec<u8>, content_type = "application/octet-stream"),
    responses((status = 204, description = "The part is stored")),
)]
async fn upload_commits(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path((id, part)): Path<(JobId, String)>,
    Query(query): Query<LeaseRef>,
    LimitedBytes(bytes): LimitedBytes<{ Commits::MAX_PART_BYTES }>,
) -> ApiResult<StatusCode> {
    let fence = Fence { agent: &agent, epoch: query.epoch };
    engine.artifacts().put_commits(id, fence, &part, bytes.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns a part of the git bundle that the job starts from.
#[utoipa::path(
    get, path = "/v1/agent/jobs/{id}/commits/{part}", tag = "runners",
    params(("id" = u64, Path), ("part" = String, Path)),
    responses((status = 200, description = "The part", content_type = "application/octet-stream")),
)]
async fn download_commits(
    Runner(agent): Runner,
    State(engine): State<SharedEngine>,
    Path((id, part)): Path<(JobId, String)>,
) -> ApiResult<Vec<u8>> {
    Ok(engine.artifacts().get_commits(id, Some(&agent), &part).await?)
}
