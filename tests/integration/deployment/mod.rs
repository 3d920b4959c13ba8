//! The AWS deployment: its template, its cost and its logs.

pub mod cost;
pub mod logging;
pub mod template;
