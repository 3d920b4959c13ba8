//! Reads JSON text in place. A `serde_json::Value` takes up to 170 times the size of its text; this takes none.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

/// The text of one valid JSON value, without surrounding whitespace. Each lookup scans the text.
#[derive(Clone, Copy, Debug)]
pub struct RawJson<'a>(&'a str);

impl<'a> From<&'a RawValue> for RawJson<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

impl<'a> RawJson<'a> {
    pub const NULL: Self = Self("null");
    pub const EMPTY_OBJECT: Self = Self("{}");

    /// Accepts exactly the documents that parse as a `serde_json::Value`.
    pub fn parse(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice::<Validated>(json)?;
        str::from_utf8(json).map(|text| Self(text.trim_ascii())).map_err(serde::de::Error::custom)
    }

    pub fn as_json_text(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    /// Allocates only for a string that contains an escape sequence.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let content = self.0.strip_circumfix('"', '"')?;
        if content.contains('\\') { serde_json::from_str(self.0).ok().map(Cow::Owned) } else { Some(content.into()) }
    }

    pub fn as_number(self) -> Option<Number> {
        self.0.starts_with(|first: char| first == '-' || first.is_ascii_digit()).then(|| self.0.parse().ok())?
    }

    /// Empty unless this is an array.
    pub fn iter_items(self) -> Children<'a> {
        Children(self.0.strip_prefix('[').unwrap_or_default())
    }

    /// An array's items, or an object's alternating keys and values.
    pub fn iter_children(self) -> Children<'a> {
        Children(self.0.strip_prefix(['[', '{']).unwrap_or_default())
    }

    /// Empty unless this is an object. A duplicated key is yielded each time it occurs.
    pub fn iter_fields(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        self.iter_raw_fields().map(|(key, value)| (key.as_str().unwrap_or_default(), value))
    }

    fn iter_raw_fields(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = Children(self.0.strip_prefix('{').unwrap_or_default());
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    /// For a duplicated key the last value wins, as in `serde_json`.
    pub fn find_field(self, name: &str) -> Option<Self> {
        self.iter_fields().filter(|(key, _)| key == name).last().map(|(_, value)| value)
    }

    /// Null if the field is absent.
    pub fn get_field(self, name: &str) -> Self {
        self.find_field(name).unwrap_or(Self::NULL)
    }

    /// Builds the whole tree. The caller must have bounded the length of the text.
    pub fn to_value(self) -> Value {
        serde_json::from_str(self.0).unwrap_or_default()
    }

    /// Serialises without whitespace, `\u` escapes or `\/`. `select_field` receives each object field at any depth.
    pub fn to_compact_json(self, select_field: &impl Fn(&str, Self) -> FieldSelection) -> String {
        let mut output = String::new();
        self.write_selected(select_field, &mut output);
        output
    }

    fn write_selected(self, select_field: &impl Fn(&str, Self) -> FieldSelection, output: &mut String) {
        let write_separator = |output: &mut String| {
            if !output.ends_with(['{', '[']) {
                output.push(',');
            }
        };
        if self.is_array() {
            output.push('[');
            for item in self.iter_items() {
                write_separator(output);
                item.write_selected(select_field, output);
            }
            output.push(']');
        } else if self.is_object() {
            output.push('{');
            for (key, value) in self.iter_raw_fields() {
                let selection = select_field(&key.as_str().unwrap_or_default(), value);
                if matches!(selection, FieldSelection::Omit) {
                    continue;
                }
                write_separator(output);
                key.write_minified(output);
                output.push(':');
                match selection {
                    FieldSelection::Recurse => value.write_selected(select_field, output),
                    FieldSelection::Replace(replacement) => output.push_str(&replacement.to_string()),
                    FieldSelection::Keep | FieldSelection::Omit => value.write_minified(output),
                }
            }
            output.push('}');
        } else {
            self.write_minified(output);
        }
    }

    /// The same value without whitespace, `\u` escapes or `\/`, in one pass. It is never longer than the input.
    pub fn to_minified_json(self) -> String {
        let mut output = String::with_capacity(self.0.len());
        self.write_minified(&mut output);
        output
    }

    fn write_minified(self, output: &mut String) {
        let mut remaining = self.0;
        while let Some(index) = remaining.bytes().position(|byte| byte == b'"' || byte.is_ascii_whitespace()) {
            output.push_str(&remaining[..index]);
            remaining = remaining[index..].trim_ascii_start();
            if remaining.starts_with('"') {
                let (string, suffix) = remaining.split_at(find_string_end(remaining.as_bytes(), 1));
                match Self(string).as_str() {
                    Some(Cow::Owned(decoded)) => output.push_str(&Value::from(decoded).to_string()),
                    _ => output.push_str(string),
                }
                remaining = suffix;
            }
        }
        output.push_str(remaining);
    }
}

/// Compares values, so key order, whitespace and escapes do not matter.
impl PartialEq for RawJson<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self.0.as_bytes().first(), other.0.as_bytes().first()) {
            _ if self.0 == other.0 => true,
            (Some(b'['), Some(b'[')) => self.iter_items().eq(other.iter_items()),
            (Some(b'{'), Some(b'{')) => {
                let index_fields = |object: &Self| {
                    let mut fields = BTreeMap::new();
                    fields.extend(object.iter_fields());
                    fields
                };
                index_fields(self) == index_fields(other)
            }
            (Some(b'"'), Some(b'"')) => self.as_str() == other.as_str(),
            _ => self.as_number().is_some_and(|number| Some(number) == other.as_number()),
        }
    }
}

/// What [`RawJson::to_compact_json`] does with a field.
pub enum FieldSelection {
    /// Copies the value with all of its fields.
    Keep,
    /// Copies the value, and applies the selection to the fields inside it.
    Recurse,
    Omit,
    Replace(Value),
}

/// The values in an array, or the alternating keys and values in an object. Holds the text not yet read.
#[derive(Clone, Debug)]
pub struct Children<'a>(&'a str);

impl Children<'_> {
    pub fn get_unread_length(&self) -> usize {
        self.0.len()
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = RawJson<'a>;

    fn next(&mut self) -> Option<RawJson<'a>> {
        let is_separator = |byte: u8| matches!(byte, b',' | b':') || byte.is_ascii_whitespace();
        let text = &self.0[self.0.bytes().position(|byte| !is_separator(byte))?..];
        let bytes = text.as_bytes();
        let length = match bytes[0] {
            b']' | b'}' => return None,
            b'"' => find_string_end(bytes, 1),
            b'[' | b'{' => find_container_end(bytes),
            _ => bytes.iter().position(|&byte| is_separator(byte) || matches!(byte, b']' | b'}'))?,
        };
        self.0 = &text[length..];
        Some(RawJson(&text[..length]))
    }
}

/// The index after the closing quote of the string whose content starts at `index`, or the length of `json`.
pub(super) fn find_string_end(json: &[u8], mut index: usize) -> usize {
    while let Some(offset) = json.get(index..).and_then(|remaining| memchr::memchr2(b'"', b'\\', remaining)) {
        index += offset + 1;
        if json[index - 1] == b'"' {
            return index;
        }
        index += 1;
    }
    json.len()
}

/// The index after the bracket that closes `json[0]`.
fn find_container_end(json: &[u8]) -> usize {
    let mut depth = 0usize;
    let mut index = 0;
    while index < json.len() {
        index += 1;
        match json[index - 1] {
            b'"' => index = find_string_end(json, index),
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => break,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    index
}

/// Discards a value like `IgnoredAny`, but also checks nesting depth, number ranges and surrogate pairs.
struct Validated;

impl<'de> Deserialize<'de> for Validated {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept_scalars {
    ($($method:ident($($scalar:ty)?)),+) => {$(
        fn $method<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for Validated {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    accept_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        while fields.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::generate_json;

    fn rebuild_value(json: RawJson<'_>) -> Value {
        match json.as_str() {
            Some(text) => text.into(),
            None if json.is_array() => json.iter_items().map(rebuild_value).collect(),
            None if json.is_object() => json.iter_fields().map(|(key, value)| (key, rebuild_value(value))).collect(),
            None => json.as_number().map_or_else(|| json.to_value(), Value::from),
        }
    }

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]

        #[test]
        fn reading_in_place_agrees_with_serde_json(value in generate_json(), other in generate_json()) {
            let (indented, compact) = (format!("{value:#}").replace('é', "\\u00e9"), value.to_string());
            let json = RawJson::parse(indented.as_bytes()).unwrap();
            prop_assert_eq!(&rebuild_value(json), &value);
            prop_assert_eq!(&json.to_minified_json(), &compact);
            prop_assert_eq!(&json.to_compact_json(&|_, _| FieldSelection::Recurse), &compact);
            prop_assert_eq!(json, RawJson(&compact));
            prop_assert_eq!(json == RawJson(&other.to_string()), value == other);
        }
    }

    #[test]
    fn the_last_duplicate_key_wins_and_key_order_is_ignored() {
        assert_eq!(RawJson(r#"{"a":1,"\u0061":2}"#).get_field("a").as_json_text(), "2");
        assert_eq!(RawJson(r#"{"a":1,"b":2,"a":3}"#), RawJson(r#"{"b":2,"a":3}"#));
    }

    #[test]
    fn documents_that_no_tree_can_hold_are_rejected() {
        for json in ["[1e999]", r#"["\ud800"]"#, &format!("{}{}", "[".repeat(200), "]".repeat(200)), "{} x"] {
            assert!(RawJson::parse(json.as_bytes()).is_err(), "{json}");
        }
    }
}
