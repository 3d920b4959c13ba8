//! Comparison of JSON values that may have additional fields.

use assert_json_diff::{CompareMode, Config, assert_json_matches_no_panic};
use serde_json::Value;

/// Asserts that every field of `expected` has the same value in `actual`, and lists all differences otherwise.
///
/// Unlike in `assert_json_include!`, arrays must have the same length, and an absent field equals null.
#[track_caller]
pub fn assert_json_fields(actual: &Value, expected: &Value, context: &str) {
    let selected = select_fields(actual, expected);
    if let Err(differences) = assert_json_matches_no_panic(&selected, expected, Config::new(CompareMode::Strict)) {
        panic!("{context} (lhs is actual, rhs is expected):\n{differences}");
    }
}

/// Returns `value` with only the object fields that `shape` has.
fn select_fields(value: &Value, shape: &Value) -> Value {
    match (value, shape) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().map(|(name, field)| (name, select_fields(&value[name], field))).collect()
        }
        (Value::Array(items), Value::Array(_)) => {
            items.iter().enumerate().map(|(index, item)| select_fields(item, &shape[index])).collect()
        }
        _ => value.clone(),
    }
}
