//! Beckon's use cases. Each service reads through the ports, lets the domain decide, and commits the result.
//!
//! [`Engine`] constructs the services. The modules form layers, and each imports only from those before it:
//!
//! 1. Foundation: `ports`, `queue`, `outbox`, `storage`, `config`.
//! 2. Shared services: `providers`, `deliveries`, `tickets`, `reporting`, `stats`, `spend`.
//! 3. Work: `execution` (the job, run and task transitions), `jobs`, `playbooks`, `pull_requests`, `manual_start`,
//!    `dead_letters`.
//! 4. Events: `llm`, `requests`, `ingress`, `matching`, `scheduler`.
//! 5. Administration: `auth`, `maintenance`, `resources`, `rules`, `connections`, `authoring`, `diagnostics`.
//! 6. Background processing: `worker`.
//! 7. Construction: `core_services`, `feature_services`, `engine`.

mod auth;
mod authoring;
mod caller;
mod config;
mod connections;
mod core_services;
mod dead_letters;
mod deliveries;
mod diagnostics;
mod engine;
mod error;
mod execution;
mod feature_services;
mod format;
#[cfg(test)]
mod format_tests;
mod ingress;
mod jobs;
mod llm;
mod maintenance;
mod manual_start;
mod matching;
mod options;
mod outbox;
mod playbooks;
pub mod ports;
mod providers;
mod pull_requests;
mod queue;
mod reporting;
mod requests;
mod resources;
mod rules;
mod scheduler;
mod spend;
mod stats;
mod storage;
mod telemetry;
mod tickets;
mod util;
mod worker;

pub use auth::secrets::derive_secret;
pub use auth::sessions::SESSION_TTL;
pub use auth::tokens::{IssuedToken, generate_token_secret};
pub use beckon_sources::traits::LookupKind;
pub use caller::Caller;
pub use deliveries::MAX_BODY_BYTES;
pub use engine::Engine;
pub use error::{Error, Result};
pub use format::FORMAT;
pub use maintenance::BackupRecord;
pub use matching::BatchSequencer;
pub use options::RuntimeOptions;
pub use providers::rate_limits::run_with_worker_permit;
pub use resources::{Precondition, ResourceHooks};
pub use rules::StateAccessor;
pub use storage::records::{DailyStats, DeadLetter, Token};
pub use storage::{Partition, Retention};
pub use util::{lock, random_bytes};
