//! Decodes a posted form into JSON.
//!
//! An input is named `path.to.field:encoding`, so decoding needs no schema. A numeric segment is an array index.

use std::collections::BTreeMap;

use beckon_domain::util::json::{from_yaml, get_items};
use serde_json::{Value, json};

use crate::form_data::FormData;

const MAX_PATH_DEPTH: usize = 8;
const MAX_ARRAY_LENGTH: usize = 100;

/// How an input's text is converted to JSON.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum InputEncoding {
    /// A trimmed string. This is the default.
    Text,
    /// A string that is not trimmed.
    Prose,
    /// An array of strings, separated by commas.
    List,
    /// One item of an array of strings, as from a checkbox.
    #[strum(serialize = "each")]
    ArrayItem,
    Yaml,
}

#[derive(Default)]
pub struct FormState {
    pub value: Value,
    /// Messages by input path.
    pub errors: BTreeMap<String, String>,
    /// The text of each input that could not be parsed, by path, so that the form can show it again.
    pub unparsed_inputs: BTreeMap<String, String>,
}

impl FormState {
    pub fn from_value(value: Value) -> Self {
        Self { value, ..Self::default() }
    }

    /// Ignores blank inputs, and those whose names start with `_`.
    pub fn decode(form: &FormData) -> Self {
        let mut state = Self::from_value(json!({}));
        for (name, text) in form.iter() {
            if !name.starts_with('_') && !text.trim().is_empty() {
                let (path, suffix) = name.rsplit_once(':').unwrap_or((name, ""));
                state.decode_input(path, suffix.parse().unwrap_or(InputEncoding::Text), text.replace("\r\n", "\n"));
            }
        }
        state
    }

    fn decode_input(&mut self, path: &str, encoding: InputEncoding, text: String) {
        let target = path.split('.').take(MAX_PATH_DEPTH).fold(&mut self.value, get_or_insert_child);
        // Whitespace at either end of a trigger's regular expression is significant.
        let is_pattern = path.contains(".triggers.") && (path.ends_with(".title") || path.ends_with(".body"));
        *target = match if is_pattern { InputEncoding::Prose } else { encoding } {
            InputEncoding::Text => text.trim().into(),
            InputEncoding::Prose => text.into(),
            InputEncoding::List => text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
            InputEncoding::ArrayItem => get_items(target).iter().cloned().chain([text.into()]).collect(),
            InputEncoding::Yaml => from_yaml(&text).unwrap_or_else(|error| {
                self.errors.insert(path.to_owned(), error.to_string());
                self.unparsed_inputs.insert(path.to_owned(), text);
                Value::Null
            }),
        };
    }

    /// Null if there is no value at `path`.
    pub fn get_value(&self, path: &str) -> &Value {
        self.value.pointer(&format!("/{}", path.replace('.', "/"))).unwrap_or(&Value::Null)
    }
}

/// Replaces `parent` with an array or an object first, if it is not the one that `segment` needs.
fn get_or_insert_child<'a>(parent: &'a mut Value, segment: &str) -> &'a mut Value {
    if let Some(index) = segment.parse::<usize>().ok().filter(|index| *index < MAX_ARRAY_LENGTH) {
        let mut items = get_items(parent).to_vec();
        items.resize(items.len().max(index + 1), Value::Null);
        *parent = items.into();
        return &mut parent[index];
    }
    if !parent.is_object() {
        *parent = json!({});
    }
    &mut parent[segment]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_query(query: &str) -> FormState {
        FormState::decode(&FormData::parse(query.as_bytes()))
    }

    #[test]
    fn each_encoding_is_decoded_at_its_path() {
        let state = decode_query(
            "_token=secret&name=+bugs+&blank=+&body.hint:prose=+a%0D%0Ab&body.max:yaml=3\
             &body.triggers.0.title:text=fix:+&body.triggers.1.project:list=ENG,+OPS,\
             &body.triggers.1.events:each=push&body.triggers.1.events:each=received",
        );
        let triggers = json!([{"title": "fix: "}, {"project": ["ENG", "OPS"], "events": ["push", "received"]}]);
        assert_eq!(state.value, json!({"name": "bugs", "body": {"hint": " a\nb", "max": 3, "triggers": triggers}}));
        assert!(state.errors.is_empty());
    }

    #[test]
    fn invalid_yaml_is_an_error_and_its_text_is_retained() {
        let state = decode_query("body.steps:yaml=[a");
        assert!(state.errors.contains_key("body.steps"));
        assert_eq!(state.unparsed_inputs["body.steps"], "[a");
    }

    #[test]
    fn conflicting_paths_and_large_indexes_neither_panic_nor_allocate_large_arrays() {
        assert_eq!(decode_query("a=1&a.b=2&a.b.0=3").value, json!({"a": {"b": ["3"]}}));
        assert_eq!(decode_query("a.4000000000=1").value, json!({"a": {"4000000000": "1"}}));
    }
}
