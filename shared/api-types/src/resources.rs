//! What all kinds of configuration resource share: read-only metadata and revisions.

use beckon_domain::Time;
use beckon_domain::config::revision::{FieldChange, Revision};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::lenient::deserialize_leniently;

/// A resource with its read-only fields.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(bound(deserialize = "T: DeserializeOwned"))]
#[schema(as = Resource)]
pub struct ResourceView<T> {
    pub name: String,
    /// Also sent as the `ETag` header.
    pub version: u64,
    pub created_at: Time,
    pub updated_at: Time,
    /// The application whose token owns the resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
    #[serde(flatten, deserialize_with = "deserialize_leniently")]
    pub spec: T,
}

/// A resource whose kind is known only at run time.
pub type AnyResourceView = ResourceView<Map<String, Value>>;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Revision)]
pub struct RevisionView {
    pub version: u64,
    pub at: Time,
    pub author: String,
    /// For a rollback, the version that was restored.
    pub restores: Option<u64>,
    /// The changes from the previous version. Empty for the first version.
    pub diff: Vec<FieldChange>,
    pub definition: Value,
}

impl From<Revision> for RevisionView {
    fn from(revision: Revision) -> Self {
        let Revision { version, at, author, restores, diff, definition } = revision;
        Self { version, at, author, restores, diff, definition }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    /// The version to restore.
    pub version: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    /// Shown with the pause, and with each event that is held because of it.
    pub reason: Option<String>,
}
