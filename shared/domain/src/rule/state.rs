//! A rule's state: a small key-value store that its jobs share across runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::util::json::measure_depth;
use crate::util::validation::require;
use crate::{Time, ValidationError};

const MAX_STATE_BYTES: usize = 256 * 1024;
const MAX_KEYS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateEntry {
    pub key: String,
    pub value: Value,
    /// Increases with each write, and is never reused, even after a delete.
    pub version: u64,
    pub updated_at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleState {
    pub entries: BTreeMap<String, StateEntry>,
    #[serde(rename = "writes")]
    write_count: u64,
}

impl RuleState {
    pub fn set(&mut self, key: &str, value: Value, now: Time) -> Result<StateEntry, ValidationError> {
        let is_valid_key =
            key.starts_with(char::is_alphanumeric) && key.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c));
        require(is_valid_key && key.len() <= 128, "key", "use up to 128 letters, digits, `-`, `_`, `.` or `:`")?;
        require(measure_depth(&value) <= 32, "value", "nests deeper than 32 levels")?;
        self.write_count += 1;
        let entry = StateEntry { key: key.to_owned(), value, version: self.write_count, updated_at: now };
        self.entries.insert(key.to_owned(), entry.clone());
        let fits = self.entries.len() <= MAX_KEYS
            && serde_json::to_string(self).is_ok_and(|json| json.len() <= MAX_STATE_BYTES);
        require(fits, "value", "does not fit: a rule's state holds 1,000 keys and 256 KiB").map(|()| entry)
    }
}
