//! Webhook signatures: HMAC primitives, and the signing schemes that several providers share.

mod hmac;
pub(crate) mod request;
pub mod standard_webhooks;

pub use hmac::{constant_time_eq, sha256_hex, sign, sign_hex, verify, verify_hex};
