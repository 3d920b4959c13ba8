//! Generates the OpenAPI document from the handlers, and serves it and the configuration file's JSON Schema.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use beckon_api_types::common::ProblemDocument;
use serde_json::Value;
use utoipa::openapi::schema::{AdditionalProperties, AnyOf, ArrayItems, SchemaType, Type};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, Object, OpenApi, Ref, RefOr, ResponseBuilder, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::file_schema::{COMPONENT_PREFIX, extract_file_schema};
use crate::handlers;
use crate::routing::{Routes, routes};

pub fn build_routes() -> Routes {
    let mut routes = routes!(get_file_schema);
    routes.router = routes.router.route("/openapi.json", get(get_openapi_document));
    routes
}

pub fn build_all_routes() -> Routes {
    Routes::merge_all([
        handlers::build_admin_routes(),
        handlers::build_webhook_routes(),
        handlers::build_runner_routes(),
        build_routes(),
    ])
}

async fn get_openapi_document() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> =
        LazyLock::new(|| build_openapi_document().to_json().expect("the document is serializable"));
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}

/// Returns the JSON Schema of a configuration file, for editors.
#[utoipa::path(
    get, path = "/schema.json", tag = "authoring", security(()),
    responses((status = 200, description = "The schema", body = Object)),
)]
async fn get_file_schema() -> Json<Value> {
    Json(build_file_schema())
}

/// The JSON Schema of a configuration file.
pub fn build_file_schema() -> Value {
    extract_file_schema(&build_openapi_document())
}

pub fn build_openapi_document() -> OpenApi {
    let mut document = build_all_routes().build_document();
    document.info = Info::new("Beckon", env!("CARGO_PKG_VERSION"));
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.schemas.insert(ProblemDocument::name().into_owned(), ProblemDocument::schema());
    open_flattened_schemas(&mut components.schemas);
    add_error_responses(&mut document);
    document
}

fn add_error_responses(document: &mut OpenApi) {
    let content = Content::new(Some(Ref::from_schema_name(ProblemDocument::name())));
    let response = ResponseBuilder::new().description("An error").content("application/problem+json", content).build();
    for path in document.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), response.clone().into());
        }
    }
}

/// utoipa describes a `#[serde(flatten)]` field with `allOf`. A member with `additionalProperties: false` would reject
/// the properties of the other members, so this replaces each such member with a copy that allows them.
fn open_flattened_schemas(schemas: &mut BTreeMap<String, RefOr<Schema>>) {
    let mut closed_objects = BTreeMap::new();
    for (name, schema) in &*schemas {
        if let RefOr::T(Schema::Object(object)) = schema
            && is_closed(object)
        {
            closed_objects.insert(format!("{COMPONENT_PREFIX}{name}"), object.clone());
        }
    }
    for schema in schemas.values_mut() {
        open_all_of_members(schema, &closed_objects);
    }
}

fn is_null_schema(schema: &RefOr<Schema>) -> bool {
    matches!(schema, RefOr::T(Schema::Object(object)) if object.schema_type == SchemaType::Type(Type::Null))
}

fn is_closed(object: &Object) -> bool {
    matches!(object.additional_properties.as_deref(), Some(AdditionalProperties::FreeForm(false)))
}

/// `closed_objects` is keyed by `$ref`.
fn open_all_of_members(schema: &mut RefOr<Schema>, closed_objects: &BTreeMap<String, Object>) {
    match schema {
        RefOr::T(Schema::AllOf(all_of)) if all_of.items.len() > 1 => {
            for member in &mut all_of.items {
                if let RefOr::Ref(reference) = member
                    && let Some(object) = closed_objects.get(&reference.ref_location)
                {
                    *member = object.clone().into();
                }
                if let RefOr::T(Schema::Object(object)) = member
                    && is_closed(object)
                {
                    object.additional_properties = None;
                }
                if let RefOr::T(Schema::OneOf(one_of)) = member
                    && one_of.items.iter().any(is_null_schema)
                {
                    // A flattened `None` adds no fields to the object, so the alternative is any object, not null.
                    let mut any_of = AnyOf::new();
                    any_of.items.extend(one_of.items.iter().filter(|item| !is_null_schema(item)).cloned());
                    any_of.items.push(Object::new().into());
                    *member = RefOr::T(Schema::AnyOf(any_of));
                }
                open_all_of_members(member, closed_objects);
            }
        }
        RefOr::T(Schema::Object(object)) => {
            for property in object.properties.values_mut() {
                open_all_of_members(property, closed_objects);
            }
        }
        RefOr::T(Schema::Array(array)) => {
            if let ArrayItems::RefOrSchema(item) = &mut array.items {
                open_all_of_members(item, closed_objects);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use beckon_api_types::routes::list_routes;
    use serde_json::json;

    use super::*;

    #[test]
    fn no_two_types_share_a_component_name() {
        let route_schemas = build_all_routes().descriptions.into_iter().flat_map(|describe| describe().0);
        let problem_schema = (ProblemDocument::name().into_owned(), ProblemDocument::schema());
        let mut definitions = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, schema) in route_schemas.chain([problem_schema]) {
            definitions.entry(name).or_default().insert(json!(schema).to_string());
        }
        assert!(definitions.len() > 100);
        definitions.retain(|_, schemas| schemas.len() > 1);
        assert!(definitions.is_empty(), "rename these with `#[schema(as = …)]`: {definitions:#?}");
    }

    /// Reduces a Rust type, such as `Page<ResourceView<RuleView>>`, and its component name to the same text.
    fn normalize_type_name(name: &str) -> String {
        let name =
            name.trim_start_matches(COMPONENT_PREFIX).replace("View", "").replace("ConnectionBody", "Connection");
        name.replace("AuditLogEntry", "AuditEntry").chars().filter(char::is_ascii_alphanumeric).collect()
    }

    /// `None` for a body that is absent, binary or described inline.
    fn get_body_type_name(body: &Value) -> Option<String> {
        body["content"]["application/json"]["schema"]["$ref"].as_str().map(normalize_type_name)
    }

    #[test]
    fn the_client_and_the_handlers_have_the_same_routes_and_types() {
        let document = json!(build_openapi_document());
        let routes = list_routes();
        let paths = document["paths"].as_object().unwrap();
        assert_eq!(routes.len(), paths.values().map(|path| path.as_object().unwrap().len()).sum::<usize>());
        assert_eq!(routes.len(), routes.iter().map(|route| route.operation_id).collect::<BTreeSet<_>>().len());

        for route in routes {
            let operation = &document["paths"][route.path][route.method.as_str().to_lowercase()];
            assert_eq!(operation["operationId"], route.operation_id, "{route:?}");
            let placeholders = route.path.split('/').filter_map(|segment| segment.strip_circumfix('{', '}'));
            assert_eq!(placeholders.collect::<Vec<_>>(), route.path_parameters, "{route:?}");

            let request_type = get_body_type_name(&operation["requestBody"]).filter(|name| name != "EmptyRequest");
            let expected = route.request_type.filter(|name| *name != "Value").map(normalize_type_name);
            assert_eq!(request_type, expected, "{route:?}");

            let responses = operation["responses"].as_object().unwrap();
            let (status, response) = responses.iter().find(|(status, _)| status.starts_with('2')).unwrap();
            assert_eq!(status == "204", route.response_type == "()", "{route:?}");
            if let Some(response_type) = get_body_type_name(response) {
                assert_eq!(response_type, normalize_type_name(route.response_type), "{route:?}");
            }
        }
    }

    #[test]
    fn a_resource_rejects_unknown_fields_in_a_request_and_allows_its_metadata_in_a_response() {
        let document = json!(build_openapi_document());
        let schemas = &document["components"]["schemas"];
        assert_eq!(schemas["Rule"]["additionalProperties"], false);
        let flattened_rule = &schemas["RuleView"]["allOf"][0];
        assert_eq!(flattened_rule["properties"], schemas["Rule"]["properties"]);
        assert_eq!(flattened_rule.get("additionalProperties"), None);
    }
}
