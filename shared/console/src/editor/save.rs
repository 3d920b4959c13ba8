//! Saves the editor's draft through the API.

use axum::http::StatusCode;
use beckon_api_types::authoring::PlanRequest;
use beckon_api_types::client::ClientError;
use beckon_domain::config::resources::{ResourceKind, validate_name};
use serde_json::{Map, Value, json};

use super::draft::{EditTarget, build_rule_file};
use crate::current_user::CurrentUser;
use crate::error::{PageError, PageResult};
use crate::html::text::format_inline;

/// As `If-Match`, this requires that the resource does not exist.
const NEW_RESOURCE_VERSION: &str = "0";

/// Returns the path to redirect to.
pub async fn save_draft(user: &CurrentUser, target: EditTarget, draft: &Value) -> PageResult<String> {
    match target {
        EditTarget::Resource(kind) => save_resource(user, kind, draft).await,
        EditTarget::Settings => {
            user.client.patch_settings(&build_settings_patch(&draft["opened"], &draft["body"])).send().await?;
            Ok("/edit/settings?saved=1".to_owned())
        }
    }
}

/// Has only the fields that were edited, so that concurrent changes to other fields are kept.
fn build_settings_patch(original: &Value, edited: &Value) -> Map<String, Value> {
    let empty_object = json!({});
    let mut patch = Map::new();
    for name in [original, edited].into_iter().filter_map(Value::as_object).flat_map(Map::keys) {
        let is_cleared_object = edited[name].is_null() && original[name].is_object();
        let new_value = if is_cleared_object { &empty_object } else { &edited[name] };
        // The form has no input for `paused`.
        if *new_value != original[name] && name != "paused" {
            patch.insert(name.clone(), new_value.clone());
        }
    }
    patch
}

async fn save_resource(user: &CurrentUser, kind: ResourceKind, draft: &Value) -> PageResult<String> {
    let name = format_inline(&draft["name"]);
    validate_name("", &name).map_err(|error| PageError::invalid_field("name", error.problem))?;
    let body = if draft["workflow"].is_object() {
        create_rule_workflow(user, &name, draft).await?
    } else {
        draft["body"].clone()
    };
    let call = user.client.save_resource(kind, &name, &body);
    match draft["version"].as_str() {
        Some(version) => call.with_if_match(Some(version)).send().await?,
        None => call.with_if_match(Some(NEW_RESOURCE_VERSION)).send().await.map_err(convert_creation_error)?,
    };
    Ok(if kind == ResourceKind::Rules { format!("/rules/{name}") } else { format!("/{kind}") })
}

/// Creates the workflow of a new rule, and returns the rule's body that references it.
///
/// Both are validated first, so that an invalid rule does not leave an unused workflow.
async fn create_rule_workflow(user: &CurrentUser, name: &str, draft: &Value) -> PageResult<Value> {
    if user.config.rules.contains_key(name) {
        return Err(build_name_taken_error());
    }
    let mut request = PlanRequest { file: build_rule_file(draft), prune: false };
    if let Some(error) = user.client.plan_config(&request).send().await?.errors.into_iter().next() {
        return Err(PageError::invalid_field(error.field, error.problem));
    }
    let call = user.client.save_workflow(name, &draft["workflow"]).with_if_match(Some(NEW_RESOURCE_VERSION));
    call.send().await.map_err(convert_creation_error)?;
    Ok(request.file["rules"][name].take())
}

fn convert_creation_error(error: ClientError) -> PageError {
    if error.get_status() == Some(StatusCode::PRECONDITION_FAILED.as_u16()) {
        build_name_taken_error()
    } else {
        error.into()
    }
}

fn build_name_taken_error() -> PageError {
    PageError::invalid_field("name", "this name is taken")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_settings_patch_has_only_edited_and_cleared_fields() {
        let original = json!({
            "handle": "beckon", "wait_hours": 72, "daily_cap": 7, "routing": {"Bug": "bug-fix"}, "paused": true,
        });
        let edited = json!({"handle": "beckon", "wait_hours": 48, "budget": 5});
        let expected = json!({"wait_hours": 48, "budget": 5, "daily_cap": null, "routing": {}});
        assert_eq!(Value::from(build_settings_patch(&original, &edited)), expected);
    }
}
