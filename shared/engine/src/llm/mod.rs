//! Calls to the account's language model, and charging for them.

mod client;

pub use client::{ModelAvailability, ModelService};
