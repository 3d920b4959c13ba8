//! The routes behind `beckon why`, `beckon doctor` and `beckon audit`.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::Page;
use beckon_api_types::diagnostics::{DeliveryAudit, DeliveryAuditRequest, Diagnostic, ExplainQuery, TicketExplanation};

use crate::extract::{JsonBody, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(explain_ticket, run_diagnostics, audit_deliveries)
}

/// Lists the events received for a ticket, with each rule's result and its reason.
#[utoipa::path(
    get, path = "/v1/why", tag = "authoring",
    params(ExplainQuery),
    responses((status = 200, description = "The explanation", body = TicketExplanation)),
)]
async fn explain_ticket(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ExplainQuery>,
) -> ApiResult<Json<TicketExplanation>> {
    Ok(Json(engine.explainer().explain_ticket(&query.about).await?))
}

/// Lists the problems that prevent work from starting, progressing or being reported.
#[utoipa::path(
    get, path = "/v1/doctor", tag = "authoring",
    responses((status = 200, description = "All diagnostics", body = Page<Diagnostic>)),
)]
async fn run_diagnostics(_: Reader, State(engine): State<SharedEngine>) -> ApiResult<Json<Page<Diagnostic>>> {
    Ok(Json(Page::from_all(engine.diagnostics().run_diagnostics().await?)))
}

/// Counts deliveries by status and lists the inconsistent ones. It changes nothing.
#[utoipa::path(
    post, path = "/v1/deliveries/audit", tag = "deliveries",
    request_body = DeliveryAuditRequest,
    responses((status = 200, description = "The result for one page of deliveries", body = DeliveryAudit)),
)]
async fn audit_deliveries(
    _: Reader,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<DeliveryAuditRequest>,
) -> ApiResult<Json<DeliveryAudit>> {
    Ok(Json(engine.delivery_audit().audit_deliveries(request).await?))
}
