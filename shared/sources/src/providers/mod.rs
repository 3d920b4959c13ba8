//! One directory for each provider that sends events.
//!
//! | File | Content |
//! |---|---|
//! | `mod.rs` | The provider's unit struct and its trait implementations, which `registry.rs` refers to |
//! | `webhook.rs` | Signature verification, and parsing of webhook bodies into events |
//! | `types.rs` | Conversion of the JSON objects that webhooks and API responses share |
//! | `client.rs` | Authentication, pagination and error handling of the API |
//! | `tracker.rs` | The `IssueTracker` implementation |
//! | `polling.rs` | The `Poller` implementation |
//! | `sample.rs` | Synthetic webhooks for `beckon send` |
//!
//! `shared` holds the logic of a family of providers: chats, code hosts and endpoints. A provider
//! has only the files that it needs.

pub mod eventbridge;
pub(crate) mod figma;
pub(crate) mod generic;
pub(crate) mod github;
pub(crate) mod gitlab;
pub mod jira;
pub(crate) mod linear;
pub mod notion;
pub(crate) mod records;
pub(crate) mod shared;
pub mod slack;
pub(crate) mod teams;
