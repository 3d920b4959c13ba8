//! Beckon's HTTP API. The same routers serve Lambda, the local process and tests.
//!
//! `handlers` has the routes by feature, and `beckon-api-types` has their request and response types.

mod body;
mod extract;
mod file_schema;
mod handlers;
mod json_memory;
mod openapi;
mod problem;
mod router;
mod routing;

pub use body::buffer_request;
pub use openapi::{build_file_schema, build_openapi_document};
pub use router::{build_admin_router, build_full_router, build_runner_router, build_webhook_router};
