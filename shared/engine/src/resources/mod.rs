//! Configuration resources: saving, deleting, adopting and rolling them back, with their revisions and side effects.

mod changes;
mod defaults;
mod deletion;
mod hooks;
mod precondition;
mod service;

pub use hooks::ResourceHooks;
pub use precondition::Precondition;
pub use service::{ResourceService, require_visible_resource};
