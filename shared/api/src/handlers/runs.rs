//! Playbook runs.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::{EmptyRequest, ListQuery, Page};
use beckon_api_types::playbooks::{PlaybookRequest, RerunRequest, ResumeRunRequest, RunView};
use beckon_domain::id::RunId;

use crate::extract::{Admin, IdempotencyKey, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_runs, get_run, create_run, pause_run, resume_run, cancel_run, rerun_step)
}

/// Lists runs, newest first.
#[utoipa::path(
    get, path = "/v1/runs", tag = "runs",
    params(ListQuery),
    responses((status = 200, description = "One page", body = Page<RunView>)),
)]
async fn list_runs(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<RunView>>> {
    Ok(Json(engine.runs().list_runs(&query).await?))
}

/// Returns one run.
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "runs",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The run, with its reports", body = RunView)),
)]
async fn get_run(_: Reader, State(engine): State<SharedEngine>, Path(id): Path<RunId>) -> ApiResult<Json<RunView>> {
    Ok(Json(engine.runs().get_run(id).await?))
}

/// Starts a playbook on a ticket, ignoring its blockers. Fails if the ticket has an active run.
#[utoipa::path(
    post, path = "/v1/runs", tag = "runs",
    params(("Idempotency-Key" = Option<String>, Header)),
    request_body = PlaybookRequest,
    responses((status = 201, description = "The run", body = RunView)),
)]
async fn create_run(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(request): JsonBody<PlaybookRequest>,
) -> ApiResult<(StatusCode, Json<RunView>)> {
    Ok((StatusCode::CREATED, Json(engine.manual_start().create_run(&caller, request, key.as_deref()).await?)))
}

/// Pauses a run. A job that is already running continues to its end.
#[utoipa::path(
    post, path = "/v1/runs/{id}/pause", tag = "runs",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated run", body = RunView)),
)]
async fn pause_run(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<RunId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<RunView>> {
    let audit_entry = caller.build_audit_entry("pause", "runs", id);
    Ok(Json(engine.runs().change_run(id, Some(&audit_entry), |run, _, _| run.pause()).await?))
}

/// Resumes a paused run, completes a step that waits for a person, or retries a halted step.
#[utoipa::path(
    post, path = "/v1/runs/{id}/resume", tag = "runs",
    params(("id" = u64, Path)),
    request_body = ResumeRunRequest,
    responses((status = 200, description = "The updated run", body = RunView)),
)]
async fn resume_run(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<RunId>,
    JsonBody(request): JsonBody<ResumeRunRequest>,
) -> ApiResult<Json<RunView>> {
    let audit_entry = caller.build_audit_entry("resume", "runs", id);
    let note = request.note.as_deref();
    Ok(Json(
        engine.runs().change_run(id, Some(&audit_entry), |run, settings, now| run.resume(note, settings, now)).await?,
    ))
}

/// Cancels a run.
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", tag = "runs",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated run", body = RunView)),
)]
async fn cancel_run(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<RunId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<RunView>> {
    let audit_entry = caller.build_audit_entry("cancel", "runs", id);
    Ok(Json(engine.runs().change_run(id, Some(&audit_entry), |run, _, now| run.cancel(now)).await?))
}

/// Runs a step and the steps after it again. The run may have ended.
#[utoipa::path(
    post, path = "/v1/runs/{id}/rerun", tag = "runs",
    params(("id" = u64, Path)),
    request_body = RerunRequest,
    responses((status = 200, description = "The updated run", body = RunView)),
)]
async fn rerun_step(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<RunId>,
    JsonBody(request): JsonBody<RerunRequest>,
) -> ApiResult<Json<RunView>> {
    let audit_entry = caller.build_audit_entry("rerun", "runs", id);
    let step = request.step;
    Ok(Json(
        engine.runs().change_run(id, Some(&audit_entry), |run, settings, now| run.rerun(step, settings, now)).await?,
    ))
}
