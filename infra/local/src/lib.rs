//! SQLite adapters for the engine's ports, and the background tasks that replace Lambda and EventBridge Scheduler.

mod backend;
mod background_tasks;
mod backup;
mod blobs;
mod crash_counts;
mod data_directory;
mod database;
mod export;
mod fair_queue;
mod keys;
mod queues;
mod smtp;
mod store;

pub use backend::LocalBackend;
pub use backup::create_backup;
pub use data_directory::{ADMIN_TOKEN_FILE, check_data_directory};
pub use export::BackupCursor;
pub use keys::read_or_create_secret;
pub use smtp::Smtp;
