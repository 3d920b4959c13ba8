//! Natural-language requests from comments and chats: recording them, deciding what they start, and replying.

mod apply_decision;
pub mod conversations;
mod decider;
mod policy;
mod service;

pub use decider::Decider;
pub use service::RequestService;
