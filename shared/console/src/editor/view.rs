//! Renders the editor page around the inputs.

use axum::response::Response;
use beckon_domain::config::resources::ResourceKind;
use maud::{Html, html};
use serde_json::json;

use super::draft::EditTarget;
use super::form_state::FormState;
use super::inputs::{FormRenderer, InputOptions};
use super::resource_form::render_resource_inputs;
use super::rule_form::render_rule_inputs;
use crate::components::button::{Button, render_csrf_input};
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::html::EMPTY;
use crate::html::text::{capitalize, format_inline};
use crate::html::widgets::render_section;

/// Objects in the draft that have no visible inputs, but must be posted back.
const PRESERVED_PATHS: [&str; 2] = ["body.from_env", "opened"];

/// `step_result` is the result of a simulation or a backtest.
pub fn render_editor(user: &CurrentUser, target: EditTarget, state: &FormState, step_result: Option<Html>) -> Response {
    let form = FormRenderer::new(state);
    let name_inputs = render_name_inputs(&form, target);
    let body_inputs = match target {
        EditTarget::RULE => render_rule_inputs(&user.config, &form, user.engine.now()),
        _ => render_resource_inputs(&user.config, &form, target),
    };
    let body = html! {
        form.stack #editor method="post" action={ "/edit/" (target.get_path_segment()) } {
            (render_csrf_input(user))
            @for path in PRESERVED_PATHS.into_iter().filter(|path| state.get_value(path).is_object()) {
                input type="hidden" name={ (path) ":yaml" } value=(state.get_value(path).to_string());
            }
            // Enter activates the form's first button, which must not save.
            button hidden name="_step" value="refresh" { "Refresh" }
            @if user.url.find_parameter("saved").is_some() { p.banner.success role="status" { "Saved." } }
            (render_error_summary(&form))
            (name_inputs)
            (body_inputs)
            div #result tabindex="-1" { @if let Some(result) = step_result { (render_section("Result", result)) } }
            (render_action_bar(user, target))
        }
    };
    let name = format_inline(&state.value["name"]);
    match target {
        EditTarget::Settings => render_page(user, "General settings", EMPTY, body),
        EditTarget::Resource(kind) if state.value["version"].is_string() => {
            let title = format!("{} {name}", capitalize(kind.singular_name()));
            render_page(user, &title, render_delete_button(user, kind, &name), body)
        }
        EditTarget::Resource(kind) => render_page(user, &format!("New {}", kind.singular_name()), EMPTY, body),
    }
}

/// Only a new resource's name is editable.
fn render_name_inputs(form: &FormRenderer<'_>, target: EditTarget) -> Html {
    let draft = &form.state.value;
    let name_schema =
        json!({"type": "string", "description": "Lower-case letters, digits and hyphens. It cannot change later."});
    html! {
        @if let Some(version) = draft["version"].as_str() {
            input type="hidden" name="name" value=(format_inline(&draft["name"]));
            input type="hidden" name="version" value=(version);
        } @else if target != EditTarget::Settings {
            section.card { div.grid { (form.render_input(&name_schema, "name", InputOptions::default())) } }
        }
    }
}

/// Call this after rendering the inputs: it has the first error's text only if no input shows an error.
fn render_error_summary(form: &FormRenderer<'_>) -> Html {
    let Some((path, error)) = form.state.errors.first_key_value() else { return EMPTY };
    let field = path.trim_start_matches("body").trim_start_matches('.');
    html! {
        p.alert role="alert" {
            @if form.has_rendered_error() {
                "Correct the highlighted field."
            } @else {
                (capitalize(format!("{field} {error}").trim()))
            }
        }
    }
}

fn render_action_bar(user: &CurrentUser, target: EditTarget) -> Html {
    html! {
        div.row.action-bar {
            @if user.is_admin() { button.primary name="_step" value="save" { "Save" } }
            @if target == EditTarget::RULE {
                button name="_step" value="simulate" formaction="/edit/rules#result" { "Simulate" }
                button name="_step" value="backtest" formaction="/edit/rules#result" { "Backtest" }
            }
            @if let EditTarget::Resource(kind) = target { a.button href={ "/" (kind) } { "Cancel" } }
        }
    }
}

/// A rule is deleted from its own page instead.
fn render_delete_button(user: &CurrentUser, kind: ResourceKind, name: &str) -> Html {
    if kind == ResourceKind::Rules {
        return EMPTY;
    }
    Button::new("Delete", user.client.delete_resource(kind, name))
        .with_redirect(&format!("/{kind}"))
        .with_confirmation(format!("Delete {name}?"))
        .render(user)
}
