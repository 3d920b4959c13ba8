//! The state that the console's handlers share.

use std::sync::Arc;

use axum::Router;
use beckon_engine::Engine;

#[derive(Clone)]
pub struct ConsoleState {
    /// For sessions, the cached configuration and statistics that have no API route.
    pub engine: Arc<Engine>,
    pub api: Router,
}
