//! The contract of Beckon's HTTP API: request and response types by feature, the [`routes`], and a typed [`client`].
//!
//! A type named `…View` is the API's form of a stored record, so the storage format can change without changing the
//! API. Configuration resources and small value types come from `beckon_domain` unchanged.

pub mod audit;
pub mod authoring;
pub mod client;
pub mod common;
pub mod connections;
pub mod deliveries;
pub mod diagnostics;
pub mod held_events;
pub mod jobs;
mod lenient;
pub mod maintenance;
pub mod playbooks;
pub mod pull_requests;
pub mod queues;
pub mod reports;
pub mod requests;
pub mod resources;
pub mod routes;
pub mod rules;
pub mod runner;
pub mod spend;
pub mod tokens;
