//! Stored deliveries, their payloads and their claims.

pub mod builder;
pub mod claims;
mod store;
mod truncation;

pub use store::{DeliveryStore, MAX_BODY_BYTES};
