//! `GET` and `POST /edit/{kind}`: opens a draft, and handles each submission of its form.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use beckon_domain::authoring::blueprints::BlueprintParams;
use beckon_domain::config::resources::{READ_ONLY_FIELDS, ResourceKind};
use serde_json::{Value, json};

use super::draft::{EditTarget, build_default_body, convert_generated_rule, find_input_path};
use super::form_state::FormState;
use super::rule_steps::run_rule_step;
use super::save::save_draft;
use super::view::render_editor;
use crate::current_user::CurrentUser;
use crate::error::{PageError, PageResult};

pub async fn open_editor(user: CurrentUser, Path(segment): Path<String>) -> PageResult {
    let target = EditTarget::from_path_segment(&segment)?;
    let draft = match target {
        EditTarget::Resource(kind) => load_resource_draft(&user, kind).await?,
        EditTarget::Settings => {
            let settings = user.client.get_settings().send_json().await?;
            json!({"body": settings, "opened": settings})
        }
    };
    Ok(render_editor(&user, target, &FormState::from_value(draft), None))
}

/// The resource that the URL's `name` selects, or else a rule from its `blueprint`, or else a blank resource.
async fn load_resource_draft(user: &CurrentUser, kind: ResourceKind) -> PageResult<Value> {
    if let Some(name) = user.url.find_parameter("name") {
        let mut resource = user.client.get_resource(kind, &name).send().await?;
        resource.spec.retain(|field, _| !READ_ONLY_FIELDS.contains(&field.as_str()));
        return Ok(json!({"name": name, "version": resource.version.to_string(), "body": resource.spec}));
    }
    if let Some(blueprint) = user.url.find_parameter("blueprint").filter(|_| kind == ResourceKind::Rules) {
        let generated = user.client.draft_from_blueprint(&blueprint, &BlueprintParams::default()).send().await?;
        return Ok(convert_generated_rule(&generated));
    }
    Ok(json!({"body": build_default_body(kind)}))
}

pub async fn submit_editor(user: CurrentUser, Path(segment): Path<String>, body: Bytes) -> PageResult {
    let target = EditTarget::from_path_segment(&segment)?;
    let form = user.verify_form(&body)?;
    let mut state = FormState::decode(&form);
    if !state.value["body"].is_object() {
        state.value["body"] = json!({});
    }
    let step = form.get("_step");
    let mut step_result = None;
    if state.errors.is_empty() && step == "save" {
        match save_draft(&user, target, &state.value).await {
            Ok(next_path) => return Ok(Redirect::to(&next_path).into_response()),
            Err(error) => record_error(&mut state, &error),
        }
    } else if state.errors.is_empty() && target == EditTarget::RULE {
        match run_rule_step(&user, &mut state.value, step, form.get("_changed")).await {
            Ok(result) => step_result = result,
            Err(error) => record_error(&mut state, &error),
        }
    }
    let status = if state.errors.is_empty() { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY };
    Ok((status, render_editor(&user, target, &state, step_result)).into_response())
}

fn record_error(state: &mut FormState, PageError { field, detail, .. }: &PageError) {
    let message = detail.strip_prefix(&format!("{field}: ")).unwrap_or(detail);
    state.errors.insert(find_input_path(&state.value, field), message.to_owned());
}
