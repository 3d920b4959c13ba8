//! The format version and JSON encoding of stored items and queue messages.

use serde::Serialize;

/// The format version of every item and message. Increment it when older code would misread what newer code writes.
pub const FORMAT: u32 = 1;

pub fn to_json<T: Serialize>(value: &T) -> String {
    // Enough for most records, which avoids five reallocations.
    let mut json = Vec::with_capacity(4096);
    serde_json::to_writer(&mut json, value).expect("records have string keys, so serialisation cannot fail");
    String::from_utf8(json).expect("JSON is UTF-8")
}
