//! Every stored record's key, index entries and expiry, and the record types that the domain does not define.
//!
//! A record with no `expires_at` is deleted by the commit that ends its use, or by garbage collection.

mod auth;
mod configuration;
mod deliveries;
mod execution;
mod garbage_collection;
mod ingress;
mod operations;
mod reports;
mod revisions;
mod rules;
mod statistics;
mod tickets;

pub use auth::*;
pub use configuration::*;
pub use deliveries::*;
pub use execution::*;
pub use garbage_collection::*;
pub use ingress::*;
pub use operations::*;
pub use reports::*;
pub use revisions::*;
pub use rules::*;
pub use statistics::*;
pub use tickets::*;
