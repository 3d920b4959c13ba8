//! Operations on jobs, for admins and runners: queries, leases, reviews and artifacts. `execution` has the transitions.

pub mod access;
pub mod artifacts;
mod attempt_cost;
mod completion;
mod expiry;
mod late_results;
pub mod leases;
mod push_permissions;
mod reviews;
pub mod runner_api;
mod service;
mod ticket_cancellation;

pub use artifacts::ArtifactService;
pub use leases::LeaseService;
pub use push_permissions::PushPermissionChecker;
pub use reviews::ReviewService;
pub use runner_api::RunnerApiService;
pub use service::JobService;
