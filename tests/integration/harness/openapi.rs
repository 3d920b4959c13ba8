//! Validation of API responses against the OpenAPI document.
//!
//! A response must have a documented status code and media type, match its schema, and contain no undocumented field.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use beckon_engine::lock;
use beckon_tests::api_client::{ApiResponse, set_response_validator};
use boon::{Compiler, Draft, SchemaIndex, Schemas};
use reqwest::Method;
use serde_json::{Value, json};

const SCHEMA_URL: &str = "file:///response.json";
/// The first segments of API paths. A deployed stack's URL has further segments before them.
const PATH_ROOTS: [&str; 3] = ["/v1/", "/hooks/", "/healthz"];

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| json!(beckon_api::build_openapi_document()));

/// The document's components, with undocumented fields forbidden.
static STRICT_COMPONENTS: LazyLock<Value> = LazyLock::new(|| {
    let mut components = DOCUMENT["components"].clone();
    components["schemas"].as_object_mut().unwrap().values_mut().for_each(forbid_undocumented_nested_fields);
    components
});

struct CompiledSchema {
    schemas: Schemas,
    index: SchemaIndex,
}

/// Makes the test client panic on any response that contradicts the document.
pub fn enable_response_validation() {
    set_response_validator(|method, path, response| {
        if let Err(error) = validate_response(method, path, response) {
            let status = response.status;
            panic!("the {status} response to {method} {path} contradicts the OpenAPI document: {error}");
        }
    });
}

fn validate_response(method: &Method, url_path: &str, response: &ApiResponse) -> Result<(), String> {
    // The console's pages and the document itself are not part of the API.
    let Some(start) = PATH_ROOTS.iter().filter_map(|root| url_path.find(root)).min() else { return Ok(()) };
    let Some(operation) = find_operation(method, &url_path[start..]) else {
        return if response.status >= 400 { Ok(()) } else { Err("the operation is not documented".to_owned()) };
    };
    let responses = &operation["responses"];
    let documented = match responses.get(response.status.to_string()) {
        Some(documented) => documented,
        None if response.status >= 400 => &responses["default"],
        None => return Err("the status code is not documented".to_owned()),
    };
    let Some(content) = documented.get("content") else {
        return if response.body == "" { Ok(()) } else { Err(format!("no body is documented; got {}", response.body)) };
    };
    let content_type = response.headers.get("content-type").map_or("", |value| value.to_str().unwrap());
    let media_type = content_type.split(';').next().unwrap_or_default();
    let media = content.get(media_type).ok_or(format!("the media type `{media_type}` is not documented"))?;
    let Some(schema) = media.get("schema").filter(|_| media_type.ends_with("json")) else { return Ok(()) };
    let compiled = get_compiled_schema(schema);
    compiled.schemas.validate(&response.body, compiled.index).map_err(|error| format!("{error:#}"))
}

/// Returns the operation for `path`. Of several matching templates, the one with the fewest parameters applies.
fn find_operation(method: &Method, path: &str) -> Option<&'static Value> {
    let matches_path = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template.split('/').zip(path.split('/')).all(|(left, right)| left.starts_with('{') || left == right)
    };
    let method = method.as_str().to_lowercase();
    let paths = DOCUMENT["paths"].as_object().unwrap().iter();
    let candidates = paths.filter(|(template, item)| matches_path(template) && item.get(&method).is_some());
    candidates.min_by_key(|(template, _)| template.matches('{').count()).map(|(_, item)| &item[&method])
}

/// Compiles `schema` on its first use in this process.
fn get_compiled_schema(schema: &Value) -> Arc<CompiledSchema> {
    static CACHE: LazyLock<Mutex<HashMap<String, Arc<CompiledSchema>>>> = LazyLock::new(Mutex::default);
    let compile = || {
        let mut root = schema.clone();
        forbid_undocumented_fields(&mut root);
        root["components"] = STRICT_COMPONENTS.clone();
        let mut compiler = Compiler::new();
        compiler.set_default_draft(Draft::V2020_12);
        compiler.add_resource(SCHEMA_URL, root).unwrap();
        let mut schemas = Schemas::new();
        let index = compiler.compile(SCHEMA_URL, &mut schemas).unwrap_or_else(|error| panic!("{schema}: {error:#}"));
        Arc::new(CompiledSchema { schemas, index })
    };
    lock(&CACHE).entry(schema.to_string()).or_insert_with(compile).clone()
}

/// Adds `unevaluatedProperties: false` to `schema`, which describes a complete value, and to its nested values.
fn forbid_undocumented_fields(schema: &mut Value) {
    if declares_properties(schema) {
        schema["unevaluatedProperties"] = false.into();
    }
    forbid_undocumented_nested_fields(schema);
}

/// Leaves `schema` itself open, because `allOf` may combine it with a schema that declares other fields.
fn forbid_undocumented_nested_fields(schema: &mut Value) {
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(forbid_undocumented_fields),
            ("items" | "additionalProperties", nested) => forbid_undocumented_fields(nested),
            ("prefixItems", Value::Array(items)) => items.iter_mut().for_each(forbid_undocumented_fields),
            ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                branches.iter_mut().for_each(forbid_undocumented_nested_fields)
            }
            _ => {}
        }
    }
}

/// False for scalars, maps and free-form JSON.
fn declares_properties(schema: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        return declares_properties(DOCUMENT.pointer(&reference[1..]).expect("the referenced schema is defined"));
    }
    let mut branches = ["allOf", "anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    schema["properties"].is_object() || branches.any(declares_properties)
}

#[test]
fn validator_rejects_undocumented_statuses_fields_and_types() {
    let validate = |status, body| {
        let headers = [(reqwest::header::CONTENT_TYPE, "application/json".parse().unwrap())].into_iter().collect();
        validate_response(&Method::POST, "/v1/reports/retry", &ApiResponse { status, headers, body })
    };
    assert_eq!(validate(200, json!({"count": 1, "next": null})), Ok(()));
    for (status, body, expected) in [
        (201, json!({"count": 1}), "status code"),
        (404, json!({"count": 1}), "media type"),
        (200, json!({"count": "1"}), "/count"),
        (200, json!({}), "missing properties 'count'"),
        (200, json!({"count": 1, "extra": true}), "/extra"),
    ] {
        let error = validate(status, body).unwrap_err();
        assert!(error.contains(expected), "expected `{expected}` in: {error}");
    }
}
