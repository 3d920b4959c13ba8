//! Data maintenance: erasing a ticket or a person, garbage collection, and restoring a backup.

mod deletion_plans;
mod erasure;
pub mod garbage_collection;
mod redaction;
mod restore;

pub use erasure::ErasureService;
pub use garbage_collection::GarbageCollector;
pub use restore::{BackupRecord, BackupService};
