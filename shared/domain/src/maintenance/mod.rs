//! Deleting data: erasure of a ticket or a person on request, and retention of records that have no TTL.

pub mod erasure;
pub mod retention;
