//! One module for each command or command group, with its arguments, table columns and handler (`run`).

pub mod agents;
pub mod audit;
pub mod audit_log;
pub mod backtest;
pub mod backup;
pub mod completions;
pub mod config_file;
pub mod connections;
pub mod dead_letters;
pub mod deliveries;
pub mod demo;
pub mod doctor;
pub mod drafts;
pub mod erase;
pub mod eval;
pub mod held;
pub mod jobs;
pub mod mcp;
pub mod notify;
pub mod profiles;
pub mod pull_requests;
pub mod queues;
pub mod reports;
pub mod requests;
pub mod resources;
pub mod restore;
pub mod reviews;
pub mod rules;
pub mod runner;
pub mod runs;
pub mod schedules;
pub mod send;
pub mod serve;
pub mod settings;
pub mod simulate;
pub mod spend;
pub mod state;
pub mod tasks;
pub mod tickets;
pub mod tokens;
pub mod why;

use std::time::Duration;

/// For an API call in which the server calls a provider or a model once, or evaluates a page of events.
const SLOW_CALL_TIMEOUT: Duration = Duration::from_secs(45);
/// For one page of an audit, an erasure, a restore or a bulk retry.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(300);
