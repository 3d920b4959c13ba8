//! The runtime behaviour of a rule: its schedule, key-value state and statistics. It is defined in [`crate::config`].

pub mod schedule;
pub mod state;
pub mod stats;
