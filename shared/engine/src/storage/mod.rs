//! Typed records and transactions over the store port.
//!
//! [`Partition`] lists every partition, and [`records`] has each record's key, index entries and expiry.

mod config_cache;
mod db;
pub mod encryption;
pub mod keys;
mod maintenance;
pub mod pagination;
mod partition;
mod record;
pub mod records;
mod retention;
#[cfg(test)]
mod test_support;
mod transaction;

pub use db::Db;
pub use keys::IdSeries;
pub use partition::Partition;
pub use record::{Record, decode};
pub use retention::Retention;
pub use transaction::{CommitOutcome, Txn, back_off_after_conflict};
