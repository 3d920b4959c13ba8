//! The axum routers: one for each HTTP Lambda function, and one with all routes for the local server.

use axum::Router;
use axum::http::{Method, StatusCode, Uri};

use crate::problem::Problem;
use crate::routing::{Routes, SharedEngine};
use crate::{handlers, openapi};

/// The routes under `/hooks`.
pub fn build_webhook_router(engine: SharedEngine) -> Router {
    build_router(handlers::build_webhook_routes(), engine)
}

/// The routes for admins, viewers and applications, and those that need no token.
pub fn build_admin_router(engine: SharedEngine) -> Router {
    build_router(handlers::build_admin_routes().merge(openapi::build_routes()), engine)
}

/// The routes under `/v1/agent`.
pub fn build_runner_router(engine: SharedEngine) -> Router {
    build_router(handlers::build_runner_routes(), engine)
}

pub fn build_full_router(engine: SharedEngine) -> Router {
    build_router(openapi::build_all_routes(), engine)
}

fn build_router(routes: Routes, engine: SharedEngine) -> Router {
    routes.router.fallback(reject_unknown_path).method_not_allowed_fallback(reject_method).with_state(engine)
}

async fn reject_unknown_path(uri: Uri) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("no route matches {}; /openapi.json lists the routes", uri.path()))
}

/// The message omits the path, which is secret for an endpoint.
async fn reject_method(method: Method) -> Problem {
    let detail = format!("method {method} is not allowed for this path; see the Allow header");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
