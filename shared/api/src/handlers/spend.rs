//! Charges and monthly spend totals.

use axum::Json;
use axum::extract::State;
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::spend::{ChargeView, SpendQuery, SpendTotalView};

use crate::extract::{Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_spend_totals, list_charges)
}

/// Lists one month's spend totals.
#[utoipa::path(
    get, path = "/v1/spend", tag = "spend",
    params(SpendQuery),
    responses((status = 200, description = "One page", body = Page<SpendTotalView>)),
)]
async fn list_spend_totals(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<SpendQuery>,
) -> ApiResult<Json<Page<SpendTotalView>>> {
    Ok(Json(engine.spend().list_spend_totals(query).await?.convert_items()))
}

/// Lists the charge of each model call and job attempt, newest first.
#[utoipa::path(
    get, path = "/v1/spend/charges", tag = "spend",
    params(("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query)),
    responses((status = 200, description = "One page", body = Page<ChargeView>)),
)]
async fn list_charges(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<ChargeView>>> {
    Ok(Json(engine.spend().list_charges(&query).await?.convert_items()))
}
