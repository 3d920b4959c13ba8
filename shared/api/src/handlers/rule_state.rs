//! A rule's key-value state, for admins and applications. Jobs access it through `job_tools`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::Page;
use beckon_api_types::rules::{SetStateRequest, StateEntryView};
use beckon_engine::StateAccessor;

use crate::extract::{AdminOrApp, IfMatch, JsonBody, Path, ReaderOrApp};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_rule_state, get_rule_state, set_rule_state, delete_rule_state)
}

/// Lists the state of a rule.
#[utoipa::path(
    get, path = "/v1/rules/{name}/state", tag = "rules",
    params(("name" = String, Path)),
    responses((status = 200, description = "All entries", body = Page<StateEntryView>)),
)]
async fn list_rule_state(
    ReaderOrApp(caller): ReaderOrApp,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
) -> ApiResult<Json<Page<StateEntryView>>> {
    let accessor = StateAccessor::Caller(&caller, &name);
    Ok(Json(Page::from_all(engine.rule_state().list_state_entries(accessor).await?).convert_items()))
}

/// Returns one state entry of a rule.
#[utoipa::path(
    get, path = "/v1/rules/{name}/state/{key}", tag = "rules",
    params(("name" = String, Path), ("key" = String, Path)),
    responses((status = 200, description = "The entry", body = StateEntryView)),
)]
async fn get_rule_state(
    ReaderOrApp(caller): ReaderOrApp,
    State(engine): State<SharedEngine>,
    Path((name, key)): Path<(String, String)>,
) -> ApiResult<Json<StateEntryView>> {
    let accessor = StateAccessor::Caller(&caller, &name);
    Ok(Json(engine.rule_state().get_state_entry(accessor, &key).await?.into()))
}

/// Sets a state entry. With `If-Match`, the entry must have that version; 0 means that it must not exist.
#[utoipa::path(
    put, path = "/v1/rules/{name}/state/{key}", tag = "rules",
    params(("name" = String, Path), ("key" = String, Path), ("If-Match" = Option<String>, Header)),
    request_body = SetStateRequest,
    responses((status = 200, description = "The entry", body = StateEntryView)),
)]
async fn set_rule_state(
    AdminOrApp(caller): AdminOrApp,
    State(engine): State<SharedEngine>,
    Path((name, key)): Path<(String, String)>,
    IfMatch(precondition): IfMatch,
    JsonBody(request): JsonBody<SetStateRequest>,
) -> ApiResult<Json<Option<StateEntryView>>> {
    let accessor = StateAccessor::Caller(&caller, &name);
    let entry = engine.rule_state().set_state_entry(accessor, &key, Some(request.value), precondition).await?;
    Ok(Json(entry.map(StateEntryView::from)))
}

/// Deletes a state entry.
#[utoipa::path(
    delete, path = "/v1/rules/{name}/state/{key}", tag = "rules",
    params(("name" = String, Path), ("key" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "The entry does not exist any more")),
)]
async fn delete_rule_state(
    AdminOrApp(caller): AdminOrApp,
    State(engine): State<SharedEngine>,
    Path((name, key)): Path<(String, String)>,
    IfMatch(precondition): IfMatch,
) -> ApiResult<StatusCode> {
    let accessor = StateAccessor::Caller(&caller, &name);
    engine.rule_state().set_state_entry(accessor, &key, None, precondition).await?;
    Ok(StatusCode::NO_CONTENT)
}
