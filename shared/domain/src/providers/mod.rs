//! The provider registry: what each provider can do, and how a connection to it is configured.
//!
//! Each provider has one file with its [`ProviderSpec`] constant, its typed connection configuration and that
//! configuration's validation. Other code reads the specification instead of comparing with a provider's name.
//!
//! To add a provider, write its file, add a [`Provider`] variant and register it in [`Provider::spec`]. The compiler
//! then asks for a [`ConnectionConfig`] variant and, if the provider sends events, a [`Source`] variant.

mod builtin_sources;
mod code_host;
mod connection;
pub mod endpoint;
mod event_kind;
pub mod figma;
pub mod github;
pub mod gitlab;
pub mod jira;
pub mod linear;
pub mod llm;
pub mod notion;
pub mod oidc;
pub mod outbound_webhook;
mod polling;
mod registry;
pub mod slack;
mod source;
mod spec;
pub mod teams;
mod trigger_field;
mod trust_level;

pub use connection::{
    AccountType, Connection, ConnectionBody, ConnectionField, EncryptedSecret, PreviousSecrets, RotatedSecret,
    SecretChange, normalize_base_url,
};
pub use event_kind::EventKind;
pub use polling::{PollMode, Polling};
pub use registry::{ConnectionConfig, Provider};
pub use source::Source;
pub use spec::{Capabilities, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec, ValueConstraint};
pub use trigger_field::{ConditionVariable, TriggerField};
pub use trust_level::TrustLevel;
