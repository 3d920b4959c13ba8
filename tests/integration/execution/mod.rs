//! Jobs, tasks, playbook runs, reviews and their spend.

pub mod jobs;
pub mod reviews;
pub mod runs;
pub mod spend;
pub mod tasks;
