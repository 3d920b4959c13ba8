//! Authentication and accountability: API tokens, console sessions and the audit log.

mod audit_log;
mod oidc;
pub mod secrets;
pub mod sessions;
pub mod tokens;

pub use audit_log::AuditLogService;
pub use sessions::SessionService;
pub use tokens::TokenService;
