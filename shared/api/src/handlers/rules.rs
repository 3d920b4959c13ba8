//! Triggering and pausing rules, their budgets, logs and execution history, and schedule previews.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::{EmptyRequest, ListQuery, Page};
use beckon_api_types::resources::{PauseRequest, ResourceView};
use beckon_api_types::rules::{LogEntryView, RuleExecution, RuleView, SchedulePreview, ScheduledTimes, TriggerRequest};
use beckon_domain::config::resources::{Budget, Rule};
use beckon_domain::delivery::outcome::Outcome;

use super::resource_views::{ResourceResponse, build_resource_response};
use crate::extract::{Admin, IdempotencyKey, JsonBody, Path, Query, ReaderOrApp};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(
        trigger_rule,
        pause_rule,
        resume_rule,
        set_rule_budget,
        list_rule_logs,
        list_rule_executions,
        preview_schedule,
    )
}

/// Runs a rule's action manually, regardless of its filters.
#[utoipa::path(
    post, path = "/v1/rules/{name}/trigger", tag = "rules",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    request_body = TriggerRequest,
    responses((status = 201, description = "The work that was started", body = Outcome)),
)]
async fn trigger_rule(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(request): JsonBody<TriggerRequest>,
) -> ApiResult<(StatusCode, Json<Outcome>)> {
    Ok((StatusCode::CREATED, Json(engine.manual_start().trigger_rule(&caller, &name, request, key.as_deref()).await?)))
}

/// Pauses a rule. Its events are held and its scheduled times are skipped. Work that it has started continues.
#[utoipa::path(
    post, path = "/v1/rules/{name}/pause", tag = "rules",
    params(("name" = String, Path)),
    request_body = PauseRequest,
    responses((status = 200, description = "The updated rule", body = ResourceView<RuleView>)),
)]
async fn pause_rule(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<PauseRequest>,
) -> ApiResult<ResourceResponse<RuleView>> {
    engine.controls().pause_rule(&caller, &name, request.reason.as_deref()).await?;
    build_resource_response(&engine, engine.resources().get_resource::<Rule>(&name).await?).await
}

/// Resumes a rule without replaying held events. Fails while its budget is exhausted or its workspace is archived.
#[utoipa::path(
    post, path = "/v1/rules/{name}/resume", tag = "rules",
    params(("name" = String, Path)),
    request_body = EmptyRequest,
    responses((status = 200, description = "The updated rule", body = ResourceView<RuleView>)),
)]
async fn resume_rule(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    _: JsonBody<EmptyRequest>,
) -> ApiResult<ResourceResponse<RuleView>> {
    engine.controls().resume_rule(&caller, &name).await?;
    build_resource_response(&engine, engine.resources().get_resource::<Rule>(&name).await?).await
}

/// Replaces a rule's budget, even if an application manages the rule.
#[utoipa::path(
    post, path = "/v1/rules/{name}/budget", tag = "rules",
    params(("name" = String, Path)),
    request_body = Budget,
    responses((status = 200, description = "The updated rule", body = ResourceView<RuleView>)),
)]
async fn set_rule_budget(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<Budget>,
) -> ApiResult<ResourceResponse<RuleView>> {
    engine.controls().set_rule_budget(&caller, &name, request).await?;
    build_resource_response(&engine, engine.resources().get_resource::<Rule>(&name).await?).await
}

/// Lists the outcome of each matching event and each scheduled time, newest first.
#[utoipa::path(
    get, path = "/v1/rules/{name}/logs", tag = "rules",
    params(("name" = String, Path), ("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query)),
    responses((status = 200, description = "One page", body = Page<LogEntryView>)),
)]
async fn list_rule_logs(
    ReaderOrApp(caller): ReaderOrApp,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<LogEntryView>>> {
    let rule = engine.resources().get_visible_resource(&caller, &name).await?;
    Ok(Json(engine.history().list_rule_log(&rule, &query).await?.convert_items()))
}

/// Lists the rule's log with the status and cost of the work that each entry started.
#[utoipa::path(
    get, path = "/v1/rules/{name}/history", tag = "rules",
    params(
        ("name" = String, Path),
        ("state" = Option<String>, Query), ("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query),
    ),
    responses((status = 200, description = "One page", body = Page<RuleExecution>)),
)]
async fn list_rule_executions(
    ReaderOrApp(caller): ReaderOrApp,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<RuleExecution>>> {
    let rule = engine.resources().get_visible_resource(&caller, &name).await?;
    Ok(Json(engine.history().list_rule_executions(&rule, &query).await?))
}

/// Lists a schedule's next times. Nothing is saved.
#[utoipa::path(
    post, path = "/v1/schedules/preview", tag = "rules",
    request_body = SchedulePreview,
    responses((status = 200, description = "The scheduled times", body = ScheduledTimes)),
)]
async fn preview_schedule(
    _: ReaderOrApp,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<SchedulePreview>,
) -> ApiResult<Json<ScheduledTimes>> {
    Ok(Json(ScheduledTimes { times: request.list_times(engine.now())? }))
}
