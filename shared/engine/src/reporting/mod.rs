//! Outbound notifications: reports for people, and lifecycle events for subscribers and job triggers.

mod chat;
pub mod lifecycle_events;
pub mod reports;
mod sender;
mod tracker;

pub use lifecycle_events::LifecyclePublisher;
pub use reports::ReportService;
pub use sender::ReportSender;
