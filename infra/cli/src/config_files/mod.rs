//! Configuration files: reading and merging them, resolving `${env:NAME}`, and applying them to a server.

pub mod apply;
pub mod env_references;
mod line_index;
pub mod reader;
