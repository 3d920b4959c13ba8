//! Playbook execution: a ticket waits in the pool as a task, and is then worked on step by step in a run.

pub mod assignment;
pub mod run;
pub mod task;
mod transition;

pub use transition::InvalidTransition;
