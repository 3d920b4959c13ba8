//! Calling providers: authenticated clients, per-destination limits, and each connection's own identity.

mod clients;
pub mod identity;
pub mod rate_limits;

pub use clients::ProviderClients;
pub use identity::IdentityService;
pub use rate_limits::CallLimiter;
