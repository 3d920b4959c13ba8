//! The runner, as real processes with real git repositories.

pub mod checkout;
pub mod commits;
pub mod drivers;
pub mod git;
pub mod leases;
pub mod mcp_servers;
pub mod publishing;
mod repository_fixture;
pub mod sandbox;
pub mod steps;
