//! The audit log.

use beckon_domain::Time;
use beckon_domain::config::revision::{AuditEntry, AuditLogRow};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Only the entries of this actor.
    pub who: Option<String>,
    /// Only the entries for this path, such as `rules/bugs` or `tasks/4`.
    pub target: Option<String>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// An entry of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = AuditLogEntry)]
pub struct AuditEntryView {
    /// Sorts by time.
    pub id: String,
    pub at: Time,
    #[serde(flatten)]
    pub entry: AuditEntry,
}

impl From<AuditLogRow> for AuditEntryView {
    fn from(row: AuditLogRow) -> Self {
        Self { id: row.id, at: row.at, entry: row.entry }
    }
}
