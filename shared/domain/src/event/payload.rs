//! The JSON payload of a webhook or runner event, and reading values from it by path.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::Event;
use crate::providers::EventKind;
use crate::util::config_values::{AnyOf, Scalar};
use crate::util::json::RawJson;
use crate::util::text;

/// The largest payload that is stored inline with its delivery and job. A larger one is stored as a blob.
pub const MAX_STORED_PAYLOAD_BYTES: usize = 32 * 1024;
const MAX_INPUT_LENGTH: usize = 500;

/// Maps a payload path to its accepted values.
pub type PathFilters = BTreeMap<String, AnyOf<Scalar>>;

/// The JSON that an application sent, kept as text. Clones share the text.
///
/// It cannot be deserialised inside a `#[serde(flatten)]` field or an untagged or internally tagged enum.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Payload(Arc<Box<RawValue>>);

impl Payload {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        Ok(Self(Arc::new(RawValue::from_string(RawJson::parse(json)?.to_minified_json())?)))
    }

    pub fn from_serializable(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        Ok(Self(Arc::new(to_raw_value(value)?)))
    }

    pub fn as_raw(&self) -> RawJson<'_> {
        RawJson::from(&**self.0)
    }
}

impl From<Value> for Payload {
    fn from(value: Value) -> Self {
        Self::from_serializable(&value).expect("a `Value` always serialises")
    }
}

impl From<serde_json::Map<String, Value>> for Payload {
    fn from(fields: serde_json::Map<String, Value>) -> Self {
        Value::from(fields).into()
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

/// The value at a path such as `alerts.0.labels.severity`, or at a JSON pointer. Null when there is none.
pub fn get_path<'a>(root: RawJson<'a>, path: &str) -> RawJson<'a> {
    let get_child = |parent: RawJson<'a>, name: &str| match parent.is_array() {
        true => parent.iter_items().nth(name.parse().ok()?),
        false => parent.find_field(name),
    };
    let unescape = |token: &str| token.replace("~1", "/").replace("~0", "~");
    let value = match path.strip_prefix('/') {
        Some(pointer) => pointer.split('/').try_fold(root, |parent, token| get_child(parent, &unescape(token))),
        None => path.split('.').try_fold(root, get_child),
    };
    value.unwrap_or(RawJson::NULL)
}

/// A string's content, and any other value as JSON. `None` for null.
pub fn as_text(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// A string's content, and any other value as JSON. `None` for null.
///
/// Up to [`MAX_STORED_PAYLOAD_BYTES`], object keys are sorted, so that equal values give equal duplicate keys and
/// inputs.
pub fn format_text(value: RawJson<'_>) -> Option<Cow<'_, str>> {
    match value.as_json_text() {
        "null" => None,
        json if json.starts_with('"') => value.as_str(),
        json if json.len() <= MAX_STORED_PAYLOAD_BYTES => Some(value.to_value().to_string().into()),
        json => Some(json.into()),
    }
}

/// Whether `value`, or for an array any of its items, is one of `expected`.
pub fn matches_any(value: RawJson<'_>, expected: &AnyOf<Scalar>) -> bool {
    if value.is_array() {
        return value.iter_items().any(|item| matches_any(item, expected));
    }
    if let Some(number) = value.as_number() {
        return expected.values().any(|candidate| match (candidate.parse::<i128>(), number.as_i128()) {
            (Ok(candidate), Some(number)) => candidate == number,
            _ => candidate.parse().ok() == number.as_f64(),
        });
    }
    // Formatting an object parses it, which is wasted unless an expected value is an object's JSON.
    let is_comparable = !value.is_object() || expected.values().any(|candidate| candidate.starts_with('{'));
    is_comparable
        && format_text(value)
            .is_some_and(|actual| expected.values().any(|candidate| text::eq_ignore_case(candidate, actual.trim())))
}

/// Null if the event has no payload.
pub fn get_payload(event: &Event) -> RawJson<'_> {
    event.payload.as_ref().map_or(RawJson::NULL, Payload::as_raw)
}

/// The record of a record event. For a delete, this is the record's last state.
pub fn get_record(event: &Event) -> RawJson<'_> {
    get_payload(event).get_field(if event.kind == EventKind::RecordDeleted { "old_record" } else { "record" })
}

/// The value that a trigger's paths are relative to.
pub fn get_path_root(event: &Event) -> RawJson<'_> {
    if event.kind.is_record_change() { get_record(event) } else { get_payload(event) }
}

/// Reads the workflow inputs at `paths`. They are untrusted text that is inserted into a prompt, so each is reduced to
/// one short line.
pub fn extract_inputs<'a>(
    event: &'a Event,
    paths: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (String, Scalar)> + 'a {
    let values =
        paths.iter().filter_map(|(name, path)| Some((name, format_text(get_path(get_path_root(event), path))?)));
    values.map(|(name, value)| (name.clone(), Scalar(text::to_single_line(&value, MAX_INPUT_LENGTH))))
}
