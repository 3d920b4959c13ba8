//! Listing and retrying reports that have not been sent.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::reports::{ReportView, RetryReportsRequest, RetryReportsResult};

use crate::extract::{Admin, JsonBody, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_reports, retry_reports)
}

/// Lists the failed reports, or with `state=pending` those that have not been sent yet, newest first.
#[utoipa::path(
    get, path = "/v1/reports", tag = "runs",
    params(("state" = Option<String>, Query), ("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query)),
    responses((status = 200, description = "One page", body = Page<ReportView>)),
)]
async fn list_reports(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<ReportView>>> {
    Ok(Json(engine.reports().list_reports(&query).await?.convert_items()))
}

/// Retries up to 100 failed reports.
#[utoipa::path(
    post, path = "/v1/reports/retry", tag = "reports",
    request_body = RetryReportsRequest,
    responses((status = 200, description = "The result for one page of reports", body = RetryReportsResult)),
)]
async fn retry_reports(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<RetryReportsRequest>,
) -> ApiResult<Json<RetryReportsResult>> {
    Ok(Json(engine.reports().retry_reports(&caller, request.cursor).await?))
}
