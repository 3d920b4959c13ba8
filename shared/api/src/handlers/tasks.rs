//! The task pool.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::{EmptyRequest, ListQuery, Page};
use beckon_api_types::playbooks::{
    AssignPlaybookRequest, BlockerRequest, CancelTasksResult, PlaybookRequest, PriorityRequest, TaskSelection, TaskView,
};
use beckon_domain::id::TaskId;
use beckon_domain::playbook::task::Task;

use crate::extract::{Admin, IdempotencyKey, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(
        list_tasks,
        get_task,
        create_task,
        cancel_tasks,
        approve_task,
        reject_task,
        reopen_task,
        cancel_task,
        assign_playbook,
        set_task_priority,
        block_task,
        unblock_task,
    )
}

/// Lists tasks, newest first.
#[utoipa::path(
    get, path = "/v1/tasks", tag = "tasks",
    params(ListQuery),
    responses((status = 200, description = "One page", body = Page<TaskView>)),
)]
async fn list_tasks(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<TaskView>>> {
    Ok(Json(engine.tasks().list_tasks(&query).await?))
}

/// Returns one task.
#[utoipa::path(
    get, path = "/v1/tasks/{id}", tag = "tasks",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The task", body = TaskView)),
)]
async fn get_task(_: Reader, State(engine): State<SharedEngine>, Path(id): Path<TaskId>) -> ApiResult<Json<TaskView>> {
    Ok(Json(engine.tasks().get_task(id).await?))
}

/// Adds a ticket to the task pool, or updates the ticket's pending task.
#[utoipa::path(
    post, path = "/v1/tasks", tag = "tasks",
    params(("Idempotency-Key" = Option<String>, Header)),
    request_body = PlaybookRequest,
    responses((status = 201, description = "The task", body = TaskView)),
)]
async fn create_task(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(request): JsonBody<PlaybookRequest>,
) -> ApiResult<(StatusCode, Json<TaskView>)> {
    Ok((StatusCode::CREATED, Json(engine.manual_start().create_task(&caller, request, key.as_deref()).await?)))
}

/// Cancels up to 500 tasks.
#[utoipa::path(
    post, path = "/v1/tasks/cancel", tag = "tasks",
    request_body = TaskSelection,
    responses((status = 200, description = "The tasks that were and were not cancelled", body = CancelTasksResult)),
)]
async fn cancel_tasks(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<TaskSelection>,
) -> ApiResult<Json<CancelTasksResult>> {
    Ok(Json(engine.tasks().cancel_tasks(&caller, request).await?))
}

/// Approves a task, so that it can start.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/approve", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn approve_task(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("approve", "tasks", id);
    Ok(Json(engine.tasks().approve_task(id, &audit_entry).await?))
}

/// Rejects a task.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/reject", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn reject_task(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("reject", "tasks", id);
    Ok(Json(engine.tasks().change_task(id, &audit_entry, Task::reject).await?))
}

/// Returns a finished task to the task pool, approved.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/reopen", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn reopen_task(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("reopen", "tasks", id);
    Ok(Json(engine.tasks().change_task(id, &audit_entry, |task, _| task.reopen()).await?))
}

/// Cancels a task, and its run if it has started.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/cancel", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn cancel_task(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("cancel", "tasks", id);
    Ok(Json(engine.tasks().cancel_task(id, &audit_entry).await?))
}

/// Sets a task's playbook.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/assign", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = AssignPlaybookRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn assign_playbook(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    JsonBody(request): JsonBody<AssignPlaybookRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("assign", "tasks", id);
    Ok(Json(engine.tasks().assign_playbook(id, &audit_entry, &request.playbook).await?))
}

/// Sets a task's priority.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/priority", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = PriorityRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn set_task_priority(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    JsonBody(request): JsonBody<PriorityRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("priority", "tasks", id);
    Ok(Json(engine.tasks().set_task_priority(id, &audit_entry, request.priority).await?))
}

/// Adds a blocker to a task. Fails if that would create a cycle.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/block", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = BlockerRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn block_task(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    JsonBody(request): JsonBody<BlockerRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("block", "tasks", id);
    Ok(Json(engine.tasks().block_task(id, &audit_entry, &request.by).await?))
}

/// Removes a blocker from a task, even one that comes from a link in the tracker.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/unblock", tag = "tasks",
    params(("id" = u64, Path)),
    request_body = BlockerRequest,
    responses((status = 200, description = "The updated task", body = TaskView)),
)]
async fn unblock_task(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<TaskId>,
    JsonBody(request): JsonBody<BlockerRequest>,
) -> ApiResult<Json<TaskView>> {
    let audit_entry = caller.build_audit_entry("unblock", "tasks", id);
    Ok(Json(engine.tasks().unblock_task(id, &audit_entry, &request.by).await?))
}
