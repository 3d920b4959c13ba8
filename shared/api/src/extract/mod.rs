//! The extractors that handlers use. Each rejects a request with a problem document.

mod auth;
mod body;
mod headers;
mod uri;

pub use auth::{Admin, AdminOrApp, JobToken, Reader, ReaderOrApp, Runner};
pub use body::{JsonBody, JsonBytes, LimitedBytes};
pub use headers::{IdempotencyKey, IfMatch};
pub use uri::{Path, Query};
