//! Provider integrations: webhook verification and parsing, and API clients.
//!
//! Each provider is a directory in [`providers`] that implements the [`traits`], and one line in `registry.rs`.

mod common;
mod context;
mod error;
pub mod llm;
pub mod markup;
pub mod oidc;
pub mod outbound_webhook;
pub mod providers;
mod registry;
pub mod samples;
pub mod signature;
pub mod traits;

pub use common::cache::ProviderCache;
pub use context::{ClientContext, ConnectionRef};
pub use error::{CallError, CallResult};
pub use registry::{
    create_chat_service, create_tracker, get_clone_url, get_llm_vendor, get_webhook_source, parse,
    parse_ticket_reference, redact_body, validate_webhook_secret, verify,
};
pub use traits::ParsedWebhook;
