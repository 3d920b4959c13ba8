//! Has the server plan a configuration file, and executes the plan's steps one API call at a time.

use anyhow::{Context, Result, ensure};
use beckon_api_types::authoring::{PlanRequest, PlanResponse};
use beckon_api_types::client::{Call, HttpClient, Method};
use beckon_api_types::connections::ConnectionView;
use beckon_api_types::resources::{AnyResourceView, ResourceView};
use beckon_api_types::rules::RuleView;
use beckon_domain::ValidationError;
use beckon_domain::authoring::apply_plan::{PlanOperation, PlanStep};
use beckon_domain::config::resources::ResourceKind;
use serde_json::Value;

use super::env_references::{EnvReference, list_env_references};

pub const NO_CHANGES_MESSAGE: &str = "Nothing to change.";

/// Plans `file` without deleting the resources that it lacks.
pub async fn request_plan(client: &HttpClient, file: &Value) -> Result<PlanResponse> {
    Ok(client.plan_config(&PlanRequest { file: file.clone(), prune: false }).send().await?)
}

/// Resolves the references in connections, and returns the steps to execute.
///
/// An unchanged connection is saved again only if one of its variables is set, since that may hold a new secret.
pub fn resolve_secrets(steps: Vec<PlanStep>) -> Result<Vec<PlanStep>, ValidationError> {
    let mut resolved_steps = Vec::new();
    for mut step in steps {
        let is_connection = get_resource_kind(&step) == Some(ResourceKind::Connections);
        let references = if is_connection { list_env_references(&step.body) } else { Vec::new() };
        if step.op == PlanOperation::Keep && !references.iter().any(EnvReference::is_variable_set) {
            continue;
        }
        let field_path = format_field_path(&step);
        for reference in references {
            reference.resolve(&mut step.body).map_err(|error| error.with_parent(&field_path))?;
        }
        resolved_steps.push(step);
    }
    Ok(resolved_steps)
}

/// Executes `steps` in order until one fails, and returns their responses. `on_progress` gets one message for each.
pub async fn execute_steps(
    client: &HttpClient,
    steps: &[PlanStep],
    mut on_progress: impl FnMut(&str) -> Result<()>,
) -> Result<Vec<Value>> {
    let mut responses = Vec::new();
    for step in steps {
        let result = build_call(client, step).send_json().await;
        let response = result.with_context(|| format!("stopped at {}", format_field_path(step)))?;
        on_progress(&format_step_result(step, &response)?)?;
        responses.push(response);
    }
    if steps.is_empty() {
        on_progress(NO_CHANGES_MESSAGE)?;
    }
    Ok(responses)
}

/// Applies a `file` that Beckon or an agent generated, and returns the progress messages. It resolves no references.
pub async fn apply_generated_file(client: &HttpClient, file: &Value) -> Result<String> {
    let PlanResponse { steps, errors } = request_plan(client, file).await?;
    ensure!(errors.is_empty(), "{}", errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    let mut messages = String::new();
    let append_message = |message: &str| {
        messages.extend([message, "\n"]);
        Ok(())
    };
    execute_steps(client, &steps, append_message).await?;
    Ok(messages)
}

/// `None` for the settings.
fn get_resource_kind(step: &PlanStep) -> Option<ResourceKind> {
    ResourceKind::ALL.iter().copied().find(|kind| step.path.starts_with(kind.as_str()))
}

/// The step's position in the file, such as `rules.bugs`.
fn format_field_path(step: &PlanStep) -> String {
    step.path.replacen('/', ".", 1)
}

fn build_call<'a>(client: &'a HttpClient, step: &PlanStep) -> Call<'a, Value> {
    if step.op == PlanOperation::Delete {
        client.call_path(Method::DELETE, &step.path)
    } else if get_resource_kind(step).is_some() {
        client.call_path(Method::PUT, &step.path).with_body(&step.body)
    } else {
        client.patch_settings(&step.body).with_response_type()
    }
}

fn format_step_result(step: &PlanStep, response: &Value) -> Result<String> {
    let path = &step.path;
    if step.op == PlanOperation::Delete {
        return Ok(format!("Deleted {path}."));
    }
    let Some(kind) = get_resource_kind(step) else { return Ok("Saved the settings.".to_owned()) };
    let saved: AnyResourceView = serde_json::from_value(response.clone())?;
    Ok(if step.op == PlanOperation::Keep {
        format!("Set the secrets of {path} from the environment (version {}).", saved.version)
    } else {
        format_saved_resource(kind, &saved)
    })
}

/// Confirms a save, with a connection's verification error or a rule's warnings.
pub fn format_saved_resource(kind: ResourceKind, saved: &AnyResourceView) -> String {
    let mut sentences = vec![format!("Saved {} {} (version {}).", kind.singular_name(), saved.name, saved.version)];
    match kind {
        ResourceKind::Connections => {
            if let Some(error) = convert_view::<ConnectionView>(saved).and_then(|view| view.status.error) {
                sentences.push(format!("Its token could not be verified: {error}"));
            }
        }
        ResourceKind::Rules => {
            if let Some(summary) = convert_view::<RuleView>(saved).and_then(|view| view.status.allowed_actions) {
                sentences.extend(summary.warnings);
            }
        }
        _ => {}
    }
    sentences.join(" ")
}

fn convert_view<T: serde::de::DeserializeOwned>(view: &AnyResourceView) -> Option<T> {
    let typed_view: ResourceView<T> = serde_json::from_value(serde_json::to_value(view).ok()?).ok()?;
    Some(typed_view.spec)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_connection_step(op: PlanOperation, variable: &str) -> PlanStep {
        let body = json!({"token": format!("${{env:{variable}}}")});
        PlanStep { op, path: "connections/jira".to_owned(), body, diff: Vec::new() }
    }

    #[test]
    fn an_unchanged_connection_is_saved_only_if_its_variable_is_set() {
        let steps =
            ["BECKON_UNSET_IN_TESTS", "CARGO_PKG_NAME"].map(|name| build_connection_step(PlanOperation::Keep, name));
        let resolved_steps = resolve_secrets(steps.into()).unwrap();
        assert_eq!(Vec::from_iter(resolved_steps.iter().map(|step| &step.body["token"])), ["beckon"]);
    }

    #[test]
    fn a_changed_connection_requires_its_variables() {
        let step = build_connection_step(PlanOperation::Update, "BECKON_UNSET_IN_TESTS");
        let error = resolve_secrets(vec![step]).unwrap_err();
        assert_eq!(error.to_string(), "connections.jira.token: BECKON_UNSET_IN_TESTS is not set");
    }
}
