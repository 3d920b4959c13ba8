//! How events arrive: webhooks, polling and connection setup.

pub mod connection_setup;
pub mod generic_webhooks;
pub mod polling;
pub mod validation;
