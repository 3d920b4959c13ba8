//! The admin API and the console: resources, authorization, revisions, secrets and request limits.

pub mod console;
pub mod input_limits;
pub mod pull_requests;
pub mod resources;
pub mod revisions;
pub mod secret_rotation;
pub mod server_limits;
