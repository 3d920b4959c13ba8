//! Autocompletion in the editor: resource names from the configuration, and names from a provider.

use axum::Json;
use beckon_api_types::connections::LookupQuery;
use beckon_domain::config::Config;

use super::inputs::InputOptions;
use crate::current_user::CurrentUser;
use crate::error::PageResult;

const MAX_SUGGESTION_COUNT: usize = 100;

/// The options of an input named `field_name`. One that references a resource suggests the existing names.
pub fn build_input_options(config: &Config, field_name: &str) -> InputOptions {
    let suggestions = match field_name {
        "workflow" | "then" => take_names(config.workflows.keys()),
        "playbook" => take_names(config.playbooks.keys()),
        "workspace" => take_names(config.workspaces.keys()),
        "agent" => take_names(config.agents.keys()),
        "connection" | "provider" => take_names(config.connections.keys()),
        "effort" => take_names(config.settings.effort_tiers.keys()),
        _ => Vec::new(),
    };
    InputOptions { suggestions, refreshes_form: field_name == "kind", ..InputOptions::default() }
}

fn take_names<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    names.take(MAX_SUGGESTION_COUNT).cloned().collect()
}

/// The URL of [`list_suggestions`] for the trigger filter `field_name`, if the provider has names for it.
pub fn build_suggestions_url(connection: &str, field_name: &str) -> Option<String> {
    let lookup_kind = match field_name {
        "project" | "team" | "data_source" | "repository" => "projects",
        "issue_type" => "issue-types",
        "status" => "statuses",
        "label" | "label_added" => "labels",
        "assignee" | "author" => "users",
        _ => return None,
    };
    Some(format!("/suggestions?connection={connection}&what={lookup_kind}&query="))
}

/// `GET /suggestions`, which `console.js` calls.
pub async fn list_suggestions(user: CurrentUser) -> PageResult<Json<Vec<String>>> {
    let url = &user.url;
    let query = LookupQuery { query: url.get_parameter("query").to_owned() };
    let page =
        user.client.look_up_names(url.get_parameter("connection"), url.get_parameter("what"), &query).send().await?;
    Ok(Json(page.items.into_iter().map(|item| item.name).collect()))
}
