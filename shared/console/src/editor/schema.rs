//! Reads the JSON Schema of the configuration file, from which the editor's inputs are generated.

use std::sync::LazyLock;

use beckon_domain::util::json::get_items;
use serde_json::Value;

static DEFINITIONS: LazyLock<Value> = LazyLock::new(|| beckon_api::build_file_schema()["$defs"].take());

/// The schema of a component such as `Rule`.
pub fn get_definition(name: &str) -> &'static Value {
    &DEFINITIONS[name]
}

/// Follows references, and unwraps the `oneOf` of an optional field.
pub fn resolve_schema(schema: &Value) -> &Value {
    if let Some(reference) = schema["$ref"].as_str() {
        return resolve_schema(get_definition(reference.rsplit('/').next().unwrap_or_default()));
    }
    let alternatives: Vec<_> = get_items(&schema["oneOf"]).iter().filter(|other| other["type"] != "null").collect();
    match alternatives[..] {
        [only] => resolve_schema(only),
        _ => schema,
    }
}

pub fn has_type(schema: &Value, type_name: &str) -> bool {
    schema["type"] == type_name || get_items(&schema["type"]).iter().any(|other| other == type_name)
}

/// In alphabetical order.
pub fn list_property_names(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys()).map(String::as_str).collect()
}

/// The description of the field itself, and not that of a type which it references.
pub fn find_field_description(property: &Value) -> Option<&str> {
    let is_inline = property["$ref"].is_null() && property["oneOf"].is_null();
    let type_description = &resolve_schema(property)["description"];
    let mut descriptions =
        [property].into_iter().chain(get_items(&property["oneOf"])).filter_map(|schema| schema["description"].as_str());
    descriptions.find(|description| is_inline || type_description != description)
}
