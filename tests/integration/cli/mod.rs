//! The `beckon` command, run as real processes.

pub mod commands;
pub mod config_file;
pub mod demo;
pub mod guides;
