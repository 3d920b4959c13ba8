//! The storage ports, stored formats, backups, retention and erasure.

pub mod audit_and_erasure;
pub mod backup;
pub mod conformance;
pub mod format_compatibility;
