//! Logic that the providers of one family share.

pub mod chat;
pub mod code_host;
pub mod comment;
pub mod endpoint;
pub mod issue_key;
