//! What a running job's agent may call with its job token: its rule's state and its workspace's tickets.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::Page;
use beckon_api_types::rules::{SetStateRequest, StateEntryView};
use beckon_api_types::runner::{TicketQuery, TicketSearchQuery, TicketSearchResult};
use beckon_domain::ticket::Ticket;
use beckon_engine::StateAccessor;

use crate::extract::{IfMatch, JobToken, JsonBody, Path, Query};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(
        list_job_rule_state,
        get_job_rule_state,
        set_job_rule_state,
        delete_job_rule_state,
        search_tickets,
        get_ticket,
    )
}

/// Lists the state of the rule that started the token's job.
#[utoipa::path(
    get, path = "/v1/agent/state", tag = "runners",
    responses((status = 200, description = "All entries", body = Page<StateEntryView>)),
)]
async fn list_job_rule_state(
    JobToken { token, .. }: JobToken,
    State(engine): State<SharedEngine>,
) -> ApiResult<Json<Page<StateEntryView>>> {
    let accessor = StateAccessor::Job(&token);
    Ok(Json(Page::from_all(engine.rule_state().list_state_entries(accessor).await?).convert_items()))
}

/// Returns one state entry of the rule that started the token's job.
#[utoipa::path(
    get, path = "/v1/agent/state/{key}", tag = "runners",
    params(("key" = String, Path)),
    responses((status = 200, description = "The entry", body = StateEntryView)),
)]
async fn get_job_rule_state(
    JobToken { token, .. }: JobToken,
    State(engine): State<SharedEngine>,
    Path(key): Path<String>,
) -> ApiResult<Json<StateEntryView>> {
    let accessor = StateAccessor::Job(&token);
    Ok(Json(engine.rule_state().get_state_entry(accessor, &key).await?.into()))
}

/// Sets a state entry. With `If-Match`, the entry must have that version; 0 means that it must not exist.
#[utoipa::path(
    put, path = "/v1/agent/state/{key}", tag = "runners",
    params(("key" = String, Path), ("If-Match" = Option<String>, Header)),
    request_body = SetStateRequest,
    responses((status = 200, description = "The entry", body = StateEntryView)),
)]
async fn set_job_rule_state(
    JobToken { token, .. }: JobToken,
    State(engine): State<SharedEngine>,
    Path(key): Path<String>,
    IfMatch(precondition): IfMatch,
    JsonBody(request): JsonBody<SetStateRequest>,
) -> ApiResult<Json<Option<StateEntryView>>> {
    let accessor = StateAccessor::Job(&token);
    let entry = engine.rule_state().set_state_entry(accessor, &key, Some(request.value), precondition).await?;
    Ok(Json(entry.map(StateEntryView::from)))
}

/// Deletes a state entry.
#[utoipa::path(
    delete, path = "/v1/agent/state/{key}", tag = "runners",
    params(("key" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "The entry does not exist any more")),
)]
async fn delete_job_rule_state(
    JobToken { token, .. }: JobToken,
    State(engine): State<SharedEngine>,
    Path(key): Path<String>,
    IfMatch(precondition): IfMatch,
) -> ApiResult<StatusCode> {
    let accessor = StateAccessor::Job(&token);
    engine.rule_state().set_state_entry(accessor, &key, None, precondition).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Searches the open tickets of the job's workspace. Requires the job's token.
#[utoipa::path(
    get, path = "/v1/agent/tickets", tag = "runners",
    params(TicketSearchQuery),
    responses((status = 200, description = "The matching tickets", body = TicketSearchResult)),
)]
async fn search_tickets(
    JobToken { job, .. }: JobToken,
    State(engine): State<SharedEngine>,
    Query(query): Query<TicketSearchQuery>,
) -> ApiResult<Json<TicketSearchResult>> {
    Ok(Json(engine.runner_api().search_tickets(&job, &query.query).await?))
}

/// Returns one ticket of the job's workspace, open or closed. Requires the job's token.
#[utoipa::path(
    get, path = "/v1/agent/ticket", tag = "runners",
    params(TicketQuery),
    responses((status = 200, description = "The ticket", body = Ticket)),
)]
async fn get_ticket(
    JobToken { job, .. }: JobToken,
    State(engine): State<SharedEngine>,
    Query(query): Query<TicketQuery>,
) -> ApiResult<Json<Ticket>> {
    Ok(Json(engine.runner_api().read_ticket(&job, &query.key).await?))
}
