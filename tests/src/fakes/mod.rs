//! Stateful fakes of the services that Beckon calls, each on a loopback port.

pub mod chat;
pub mod code_host;
pub mod figma;
pub mod github;
pub mod gitlab;
mod graphql;
pub mod interceptor;
pub mod jira;
pub mod linear;
pub mod llm;
pub mod notion;
pub mod server;
pub mod smtp_and_webhook;
