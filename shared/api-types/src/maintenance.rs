//! Erasing data and restoring a backup.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ErasureRequest {
    /// A ticket's key.
    pub ticket: Option<String>,
    /// An account's id or login at its provider.
    pub person: Option<String>,
    /// Count the records without deleting them.
    pub dry_run: bool,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ErasureResult {
    /// The number of records, by kind.
    pub counts: BTreeMap<String, u64>,
    /// The work that was not erased because it is still active, such as `job 4`.
    pub unfinished: Vec<String>,
    /// On the first page: how many events, of any subject, were still queued and so could not be searched.
    pub queued: u64,
    /// Null on the last page.
    pub next: Option<String>,
}

/// One batch of a restore.
// `R` is the engine's `BackupRecord`. The storage format is not part of the API's schema.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(bound = "")]
pub struct RestoreRequest<R = Value> {
    /// Identifies the backup. It must be the same in every batch.
    pub backup: String,
    /// Records in the storage format, as `beckon restore` reads them from the backup.
    #[serde(rename = "pieces")]
    #[schema(value_type = Vec<Object>)]
    pub records: Vec<R>,
    /// Whether this is the final batch.
    pub last: bool,
}
