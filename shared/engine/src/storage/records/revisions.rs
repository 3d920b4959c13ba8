//! The record of one revision of a resource.

use beckon_domain::config::revision::Revision;
use serde::{Deserialize, Serialize};

use crate::ports::Key;
use crate::storage::{Record, keys};

#[derive(Serialize, Deserialize)]
pub struct RevisionRecord {
    /// The [`keys::revision_partition`].
    #[serde(rename = "part")]
    pub partition: String,
    pub revision: Revision,
}

impl Record for RevisionRecord {
    fn key(&self) -> Key {
        Key::new(&self.partition, keys::format_id(self.revision.version))
    }
}
