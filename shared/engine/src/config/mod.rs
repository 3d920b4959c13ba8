//! Changing the configuration: resources and settings. `storage` caches it for reads.

pub mod change;
mod settings;

pub use change::{ConfigChange, ConfigService, require_resource};
