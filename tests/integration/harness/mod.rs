//! The test harness: in-process and child-process servers, fake AWS services, fault injection and response validation.

pub mod aws;
pub mod crash_test;
mod data_directory;
pub mod fault_injection;
pub mod generic_endpoint;
pub mod invariants;
pub mod json;
pub mod openapi;
pub mod processes;
pub mod test_app;
pub mod test_server;
