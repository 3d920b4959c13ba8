//! Simulating, backtesting and drafting rules, and planning configuration files. No route here saves anything.

use axum::Json;
use axum::extract::State;
use beckon_api_types::authoring::{
    Backtest, BacktestRequest, Blueprint, BlueprintParams, BriefRequest, PlanRequest, PlanResponse, RuleDraft,
    Simulation, SimulationRequest,
};
use beckon_api_types::common::Page;
use beckon_domain::authoring::blueprints::BLUEPRINTS;
use beckon_domain::authoring::config_file;
use beckon_engine::MAX_BODY_BYTES;
use serde_json::Value;

use crate::extract::{Admin, JsonBody, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(
        simulate_event,
        run_backtest,
        export_config,
        plan_config,
        draft_from_brief,
        list_blueprints,
        draft_from_blueprint,
    )
}

/// Evaluates rules against one sample or recorded event.
#[utoipa::path(
    post, path = "/v1/simulate", tag = "authoring",
    request_body = SimulationRequest,
    responses((status = 200, description = "The result for each rule", body = Simulation)),
)]
async fn simulate_event(
    _: Reader,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<SimulationRequest>,
) -> ApiResult<Json<Simulation>> {
    Ok(Json(engine.simulations().simulate(request).await?))
}

/// Evaluates a rule against the retained events.
#[utoipa::path(
    post, path = "/v1/backtest", tag = "authoring",
    request_body = BacktestRequest,
    responses((status = 200, description = "The counts for one page of events", body = Backtest)),
)]
async fn run_backtest(
    _: Reader,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<BacktestRequest>,
) -> ApiResult<Json<Backtest>> {
    Ok(Json(engine.backtests().run_backtest(request).await?))
}

/// Returns the settings and resources as a configuration file, with references instead of secrets.
#[utoipa::path(
    get, path = "/v1/export", tag = "authoring",
    responses((status = 200, description = "The configuration file", body = Object)),
)]
async fn export_config(_: Reader, State(engine): State<SharedEngine>) -> ApiResult<Json<Value>> {
    Ok(Json(config_file::export_config(&*engine.config().load_config().await?)))
}

/// Returns a configuration file's validation errors, or else the API calls that apply it.
#[utoipa::path(
    post, path = "/v1/plan", tag = "authoring",
    request_body = PlanRequest,
    responses((status = 200, description = "The plan", body = PlanResponse)),
)]
async fn plan_config(
    _: Reader,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<PlanRequest, MAX_BODY_BYTES>,
) -> ApiResult<Json<PlanResponse>> {
    Ok(Json(engine.drafts().plan_file(request).await?))
}

/// Drafts a rule with the account's model. The model call is charged.
#[utoipa::path(
    post, path = "/v1/drafts", tag = "authoring",
    request_body = BriefRequest,
    responses((status = 200, description = "The draft", body = RuleDraft)),
)]
async fn draft_from_brief(
    _: Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<BriefRequest>,
) -> ApiResult<Json<RuleDraft>> {
    Ok(Json(engine.drafts().draft_from_brief(request).await?))
}

/// Lists the built-in rule templates.
#[utoipa::path(
    get, path = "/v1/blueprints", tag = "authoring",
    responses((status = 200, description = "All blueprints", body = Page<Blueprint>)),
)]
async fn list_blueprints(_: Reader) -> Json<Page<&'static Blueprint>> {
    Json(Page::from_all(BLUEPRINTS.values().collect()))
}

/// Drafts a rule for this account from a blueprint.
#[utoipa::path(
    get, path = "/v1/blueprints/{blueprint}", tag = "authoring",
    params(("blueprint" = String, Path), BlueprintParams),
    responses((status = 200, description = "The draft", body = RuleDraft)),
)]
async fn draft_from_blueprint(
    _: Reader,
    State(engine): State<SharedEngine>,
    Path(blueprint): Path<String>,
    Query(query): Query<BlueprintParams>,
) -> ApiResult<Json<RuleDraft>> {
    Ok(Json(engine.drafts().draft_from_blueprint(&blueprint, query).await?))
}
