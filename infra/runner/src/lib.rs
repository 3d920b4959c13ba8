//! The runner: leases jobs from a Beckon server and executes them with an agent.
//!
//! From the top down: `main_loop` leases jobs, `lease` keeps each lease alive, and `attempt` runs the job's `checkout`
//! and `steps`, then collects its `commits`. A step's command goes through `process`, the `sandbox` and a `supervisor`.
//! A later lease has `publish` push the approved commits.

mod attempt;
mod checkout;
mod commits;
mod config;
mod drivers;
mod environment;
mod execution;
mod git;
mod helper_process;
mod host;
mod lease;
mod lease_client;
mod main_loop;
mod outbox;
mod process;
mod publish;
mod sandbox;
mod steps;
mod subcommand;
mod supervisor;
mod util;
mod watcher;

pub use config::{Driver, Runner, SandboxOptions};
pub use sandbox::DataDirectory;
pub use subcommand::run_hidden_subcommand;
pub use watcher::describe_repository;
