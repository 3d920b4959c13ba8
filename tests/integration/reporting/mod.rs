//! Outbound reports and lifecycle events.

pub mod circuit_breakers;
pub mod lifecycle_events;
pub mod targets;
