//! The inputs of the settings and of every resource but a rule.

use beckon_domain::config::Config;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::providers::Provider;
use maud::{Html, html};
use serde_json::Value;

use super::draft::EditTarget;
use super::inputs::FormRenderer;
use super::schema::{get_definition, list_property_names};
use super::suggestions::build_input_options;
use crate::html::text::capitalize;

/// Large structured fields, which come last in this order.
const TRAILING_FIELDS: [&str; 11] = [
    "routing",
    "effort_tiers",
    "prices",
    "steps",
    "inputs",
    "statuses",
    "pull_requests",
    "requests",
    "session",
    "guardrails",
    "reporting",
];
const LONG_TEXT_FIELDS: [&str; 3] = ["description", "prompt", "instructions"];

pub fn render_resource_inputs(config: &Config, form: &FormRenderer<'_>, target: EditTarget) -> Html {
    let schema = get_target_schema(target);
    let names = match target {
        EditTarget::Resource(ResourceKind::Connections) => list_connection_fields(form.state.get_value("body.kind")),
        EditTarget::Resource(_) => sort_fields(list_property_names(schema)),
        // The account's pause has its own button, so that a stale form cannot undo it.
        EditTarget::Settings => {
            sort_fields(list_property_names(schema).into_iter().filter(|name| *name != "paused").collect())
        }
    };
    html! { section.card { (form.render_inputs(schema, "body", &names, &|name| build_input_options(config, name))) } }
}

fn get_target_schema(target: EditTarget) -> &'static Value {
    match target {
        EditTarget::Settings => get_definition("Settings"),
        EditTarget::Resource(kind) => get_definition(&capitalize(kind.singular_name())),
    }
}

/// Only the fields that apply to the provider `kind`.
fn list_connection_fields(kind: &Value) -> Vec<&'static str> {
    let provider = serde_json::from_value(kind.clone()).unwrap_or(Provider::Jira);
    ["kind"].into_iter().chain(provider.list_fields().into_iter().map(|field| field.as_str())).collect()
}

/// Orders `names` as: the title, short fields, long text, and [`TRAILING_FIELDS`].
fn sort_fields(mut names: Vec<&str>) -> Vec<&str> {
    names.sort_by_key(|name| {
        (
            TRAILING_FIELDS.iter().position(|trailing| trailing == name),
            *name != "title",
            LONG_TEXT_FIELDS.contains(name),
        )
    });
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_target_and_connection_field_has_a_schema() {
        for target in ResourceKind::ALL.iter().copied().map(EditTarget::Resource).chain([EditTarget::Settings]) {
            assert!(!list_property_names(get_target_schema(target)).is_empty(), "{}", target.get_path_segment());
        }
        let properties = list_property_names(get_target_schema(EditTarget::Resource(ResourceKind::Connections)));
        for name in Provider::ALL.iter().flat_map(|provider| list_connection_fields(&json!(provider))) {
            assert!(properties.contains(&name), "{name}");
        }
    }
}
