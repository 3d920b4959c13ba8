//! Untyped JSON and YAML, with limits on depth and memory.

mod raw;

pub use raw::{Children, FieldSelection, RawJson};
use serde_json::{Value, json};

use crate::ValidationError;

/// The most heap memory, by [`estimate_tree_size`], that one parsed request body or webhook may take.
pub const MAX_TREE_BYTES: usize = 40 << 20;
/// An upper bound on [`estimate_tree_size`] for each byte of text, reached by `{"":{"":{`.
const MAX_TREE_BYTES_PER_BYTE: usize = 200;
const MAX_YAML_NODES: usize = 500_000;
const MAX_YAML_SCALAR_BYTES: usize = 32 << 20;

/// The items of `list`, or an empty slice if it is not an array.
pub fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The strict JSON Schema of an object with `properties`: all of them are required, and no others are allowed.
pub fn build_object_schema(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

pub fn from_yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ValidationError> {
    // Nodes and scalar bytes are counted after alias expansion, so they bound memory however often an anchor is used.
    let budget = serde_saphyr::budget! {
        max_nodes: MAX_YAML_NODES,
        max_total_scalar_bytes: MAX_YAML_SCALAR_BYTES,
        max_events: 4 * MAX_YAML_NODES,
        max_aliases: MAX_YAML_NODES,
        max_merge_keys: MAX_YAML_NODES,
        enforce_alias_anchor_ratio: false,
    };
    // A snippet of the file in an error could reveal a secret.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let no_break_space_line = text
            .lines()
            .position(|line| line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}'));
        let hint = no_break_space_line
            .map(|index| format!("; line {} has a no-break space where YAML needs a plain one", index + 1));
        let mut message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter) + &hint.unwrap_or_default();
        if message.contains("too large or too complex") {
            message += &format!(
                "; with aliases expanded, the limits are {MAX_YAML_NODES} nodes, {} MiB of text and 64 levels",
                MAX_YAML_SCALAR_BYTES >> 20
            );
        }
        ValidationError::new("", message)
    })
}

pub fn measure_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(measure_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(measure_depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The number of scalars, arrays and objects in `value`, including itself.
pub fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        _ => 0,
    }
}

/// Whether `json` nests deeper than `max_depth`. serde limits depth only in the fields that it reads, and the limit
/// must not depend on which those are.
pub fn exceeds_depth(json: &[u8], max_depth: usize) -> bool {
    let mut depth = 0usize;
    let mut index = 0;
    while let Some(byte) = json.get(index) {
        index += 1;
        match byte {
            b'"' => index = raw::find_string_end(json, index),
            b'{' | b'[' if depth == max_depth => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// Approximately the heap bytes that `json` takes once parsed, as a `Value` or as structs. `json` need not be valid.
pub fn estimate_tree_size(json: &[u8]) -> usize {
    // An object allocates a B-tree node for 11 fields, and an array a vector for 4 items that grows by doubling.
    const OBJECT_BYTES: usize = 640;
    const ARRAY_BYTES: usize = 128;
    const CHILD_BYTES: usize = 64;
    let mut size = json.len();
    let mut index = 0;
    while let Some(byte) = json.get(index) {
        index += 1;
        match byte {
            b'"' => index = raw::find_string_end(json, index),
            b'{' => size += OBJECT_BYTES,
            b'[' => size += ARRAY_BYTES,
            b',' | b':' => size += CHILD_BYTES,
            _ => {}
        }
    }
    size
}

/// Whether parsing `json` would take more than `max_bytes`. Text too short to do so is not scanned.
pub fn exceeds_tree_size(json: &[u8], max_bytes: usize) -> bool {
    json.len() > max_bytes / MAX_TREE_BYTES_PER_BYTE && estimate_tree_size(json) > max_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_anchor_can_be_used_by_thousands_of_rules() {
        for rule in ["{action: *fix}", "{action: {<<: *fix, hint: x}}"] {
            let rules: String = (0..2000).map(|index| format!("rule-{index}: {rule}\n")).collect();
            let file: Value = from_yaml(&format!("first: &fix {{kind: workflow, workflow: fix}}\n{rules}")).unwrap();
            assert_eq!(file["rule-1999"]["action"]["workflow"], "fix");
        }
    }

    #[test]
    fn yaml_that_expands_or_nests_without_bound_is_rejected_with_the_limits() {
        let doubling: String =
            (1..60).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
        for yaml in [
            format!("a0: &a0 [1, 2, 3, 4, 5, 6, 7, 8]\n{doubling}"),
            format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000)),
            format!("{}{}", "[".repeat(100), "]".repeat(100)),
            "- ".repeat(100_000),
        ] {
            let error = from_yaml::<Value>(&yaml).map(drop).unwrap_err();
            assert!(error.problem.contains("the limits are"), "{error}");
        }
        assert!(from_yaml::<Value>(&"[".repeat(100_000)).is_err());
    }
}
