//! State transitions of jobs, runs, tasks and pull requests, with all their consequences, inside the caller's transaction.
//!
//! They are mutually recursive: a job's transition advances its run, a run's transition updates its job and its
//! task, and a task starts a run. Nothing here commits or calls a provider.

pub mod active_work;
pub mod agent_sessions;
pub mod blockers;
pub mod cancellation;
pub mod concurrency;
pub mod job_transitions;
mod outputs;
pub mod pull_request_transitions;
pub mod run_permits;
pub mod run_transitions;
pub mod task_transitions;
pub mod ticket_events;
pub mod uptime;
