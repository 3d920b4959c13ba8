//! Troubleshooting: `beckon why`, `beckon doctor`, the health check and `beckon audit`.

mod delivery_audit;
mod doctor;
mod explain;
mod progress;

pub use delivery_audit::DeliveryAuditService;
pub use doctor::DiagnosticsService;
pub use explain::ExplainService;
pub use progress::ProgressDescriber;
