//! Tools for writing rules: configuration files, lints, simulations, backtests and explanations. They evaluate rules
//! through [`crate::matching`], as live events do.

pub mod apply_plan;
pub mod backtest;
pub mod blueprints;
pub mod config_file;
pub mod explanation;
pub mod lint;
pub mod llm_draft;
mod pull_request_lint;
pub mod sample_event;
