//! Managing connections: saving them with their secrets, testing them, their health, and endpoint URLs.

mod endpoint_urls;
mod health;
mod save;
mod setup;

pub use endpoint_urls::EndpointService;
pub use health::ConnectionHealthService;
pub use save::ConnectionService;
