//! Derives the JSON Schema of a configuration file from the OpenAPI document.

use beckon_domain::config::resources::ResourceKind;
use serde_json::{Map, Value, json};
use utoipa::openapi::OpenApi;

pub const COMPONENT_PREFIX: &str = "#/components/schemas/";
const DEFINITION_PREFIX: &str = "#/$defs/";

pub fn extract_file_schema(document: &OpenApi) -> Value {
    let components = json!(document.components).to_string().replace(COMPONENT_PREFIX, DEFINITION_PREFIX);
    let mut components: Value = serde_json::from_str(&components).unwrap_or_default();
    // A GitHub App's id is usually written as a number.
    components["schemas"]["Connection"]["properties"]["app_id"]["type"] = json!(["string", "integer", "null"]);

    let mut properties = json!({"settings": build_reference("Settings")});
    for kind in ResourceKind::ALL {
        let (initial, rest) = kind.singular_name().split_at(1);
        let resource = build_reference(&(initial.to_uppercase() + rest));
        properties[kind.as_str()] = json!({"type": ["object", "null"], "additionalProperties": resource});
    }
    let definitions = collect_referenced_schemas(&properties, components["schemas"].take());
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Beckon file",
        "type": "object",
        "additionalProperties": false,
        "properties": properties,
        "$defs": definitions,
    })
}

fn build_reference(name: &str) -> Value {
    json!({"$ref": format!("{DEFINITION_PREFIX}{name}")})
}

/// Returns the entries of `schemas` that `root` refers to, directly or indirectly.
fn collect_referenced_schemas(root: &Value, mut schemas: Value) -> Map<String, Value> {
    let mut referenced = Map::new();
    let mut unvisited = vec![root.to_string()];
    while let Some(json) = unvisited.pop() {
        for name in json.split(DEFINITION_PREFIX).skip(1).filter_map(|rest| rest.split('"').next()) {
            if !referenced.contains_key(name) {
                let schema = schemas[name].take();
                unvisited.push(schema.to_string());
                referenced.insert(name.to_owned(), schema);
            }
        }
    }
    referenced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reachable_schemas_are_collected_even_if_they_are_recursive() {
        let schemas = json!({"A": {"items": build_reference("B")}, "B": {"items": build_reference("A")}, "Unused": {}});
        let referenced = collect_referenced_schemas(&build_reference("A"), schemas);
        assert_eq!(referenced.keys().collect::<Vec<_>>(), ["A", "B"]);
    }
}
