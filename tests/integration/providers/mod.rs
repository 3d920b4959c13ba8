//! Behavior that is specific to one provider. Jira is the default provider of all other tests.

pub mod chat;
pub mod code_host_clients;
pub mod figma;
pub mod github;
pub mod gitlab;
pub mod linear;
pub mod notion;
pub mod recorded_payloads;
