//! The audit log.

use axum::Json;
use axum::extract::State;
use beckon_api_types::audit::{AuditEntryView, AuditQuery};
use beckon_api_types::common::Page;

use crate::extract::{Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_audit_entries)
}

/// Lists the changes, requests and approvals of the last 400 days, newest first.
#[utoipa::path(
    get, path = "/v1/audit", tag = "revisions",
    params(AuditQuery),
    responses((status = 200, description = "One page", body = Page<AuditEntryView>)),
)]
async fn list_audit_entries(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<AuditQuery>,
) -> ApiResult<Json<Page<AuditEntryView>>> {
    Ok(Json(engine.audit_log().list_audit_entries(query).await?.convert_items()))
}
