//! Who changed what: resource revisions, the field-level diff between two definitions, and audit log entries.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::util::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FieldChange {
    /// A path such as `triggers[0].project`.
    pub field: String,
    /// Null when it was not set.
    pub before: Value,
    pub after: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub version: u64,
    pub at: Time,
    pub author: String,
    /// The version that this revision restored, if it is a rollback.
    pub restores: Option<u64>,
    /// The changes from the previous version. Empty for the first version.
    pub diff: Vec<FieldChange>,
    pub definition: Value,
}

pub fn diff_values(before: &Value, after: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    collect_changes("", before, after, &mut changes);
    changes
}

fn collect_changes(path: &str, before: &Value, after: &Value, changes: &mut Vec<FieldChange>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                collect_changes(format!("{path}.{name}").trim_start_matches('.'), &before[name], &after[name], changes);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() && old.iter().all(Value::is_object) => {
            for (index, (old_item, new_item)) in old.iter().zip(new).enumerate() {
                collect_changes(&format!("{path}[{index}]"), old_item, new_item, changes);
            }
        }
        _ => changes.push(FieldChange { field: path.to_owned(), before: before.clone(), after: after.clone() }),
    }
}

/// An audited action: who did what to which resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// A token's name, `CONNECTION:ACCOUNT` for the author of a request, or `(beckon)`.
    pub who: String,
    /// Such as `save`, `approve` or `ask`.
    pub action: String,
    /// Its path under `/v1`, such as `tasks/4`.
    pub target: String,
    pub detail: String,
}

impl AuditEntry {
    /// The actor name of Beckon itself. It is not a valid token name.
    pub const SYSTEM_ACTOR: &str = "(beckon)";

    pub fn new(who: &str, action: &str, target: impl Into<String>) -> Self {
        Self { who: who.to_owned(), action: action.to_owned(), target: target.into(), detail: String::new() }
    }

    pub fn with_detail(self, detail: &str) -> Self {
        Self { detail: crate::util::text::to_single_line(detail, 600), ..self }
    }
}

/// A row of the audit log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditLogRow {
    /// Sorts by time.
    pub id: String,
    pub at: Time,
    #[serde(flatten)]
    pub entry: AuditEntry,
}
