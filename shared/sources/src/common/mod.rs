//! Code that several providers share: HTTP and JSON helpers, caches and samples.

pub mod cache;
pub mod emoji;
pub mod json;
pub mod oversized;
pub mod rest;
pub mod sample;
pub mod status_names;
#[cfg(test)]
pub mod test_support;

/// The maximum length of a list of names split out of text. Ingress rejects an event well before it has this many.
pub const MAX_NAMES: usize = 16 * 1024;
