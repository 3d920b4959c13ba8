//! The lists of connections, workspaces, people, workflows, playbooks and agents.

use axum::http::HeaderMap;
use axum::response::Response;
use beckon_api_types::connections::ConnectionView;
use beckon_api_types::resources::ResourceView;
use beckon_domain::config::resources::ResourceKind;
use maud::{Html, html};

use crate::components::button::{Button, ResultView};
use crate::components::layout::render_page;
use crate::components::navigation::render_next_page_link;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::table::Table;
use crate::html::text::{format_inline, format_label};
use crate::html::widgets::{render_badge, render_dollars, render_label, render_text, render_time};
use crate::urls::{encode_component, get_request_origin};

pub async fn list_connections(user: CurrentUser, headers: HeaderMap) -> PageResult {
    let page = user.client.list_connections(&user.build_page_query()).send().await?;
    let base_url = user.config.settings.public_url.clone().unwrap_or_else(|| get_request_origin(&headers));
    let table = start_table(ResourceKind::Connections, &page.items)
        .with_column("Kind", |connection| render_label(connection.spec.body.kind))
        .with_column("Health", |connection| render_badge(connection.spec.status.health))
        .with_column("Webhook URL", |connection| {
            connection.spec.status.webhook_path.as_ref().map(|path| render_text(format!("{base_url}{path}")))
        })
        .with_column("Last event", |connection| {
            connection.spec.status.last_event.as_ref().map(|event| render_time(event.at))
        })
        .with_column("Last problem", |connection| {
            let status = &connection.spec.status;
            status.error.as_ref().or(status.last_rejection.as_ref().map(|rejection| &rejection.reason)).map(render_text)
        })
        .with_actions(|connection| render_connection_buttons(&user, connection));
    Ok(render_list_page(&user, ResourceKind::Connections, table, page.next.as_deref()))
}

fn render_connection_buttons(user: &CurrentUser, connection: &ResourceView<ConnectionView>) -> Html {
    let name = &connection.name;
    let status = &connection.spec.status;
    let main_button = if status.secrets.iter().any(|secret| secret == "url") {
        Button::new("Reveal URL", user.client.reveal_endpoint_url(name)).with_result_view(ResultView::Url)
    } else {
        Button::new("Test", user.client.test_connection(name)).with_result_view(ResultView::Test)
    };
    html! {
        (main_button.render(user))
        @if status.paused.is_some() { (Button::new("Resume", user.client.resume_connection(name)).render(user)) }
    }
}

pub async fn list_workspaces(user: CurrentUser) -> PageResult {
    let page = user.client.list_workspaces(&user.build_page_query()).send().await?;
    let table = start_table(ResourceKind::Workspaces, &page.items)
        .with_column("Title", |workspace| workspace.spec.title.as_ref().map(render_text))
        .with_column("Projects", |workspace| render_names(workspace.spec.projects.iter().map(|project| &project.key.0)))
        .with_column("Repositories", |workspace| {
            render_names(workspace.spec.repositories.iter().map(|repository| &repository.name))
        })
        .with_column("Budget", |workspace| workspace.spec.budget.map(render_dollars));
    Ok(render_list_page(&user, ResourceKind::Workspaces, table, page.next.as_deref()))
}

pub async fn list_people(user: CurrentUser) -> PageResult {
    let page = user.client.list_people(&user.build_page_query()).send().await?;
    let table = start_table(ResourceKind::People, &page.items)
        .with_column("Title", |person| person.spec.title.as_ref().map(render_text))
        .with_column("Accounts", |person| render_text(format_inline(&person.spec.accounts)))
        .with_column("Paused", |person| person.spec.paused.then(|| render_text("Yes")));
    Ok(render_list_page(&user, ResourceKind::People, table, page.next.as_deref()))
}

pub async fn list_workflows(user: CurrentUser) -> PageResult {
    let page = user.client.list_workflows(&user.build_page_query()).send().await?;
    let table = start_table(ResourceKind::Workflows, &page.items)
        .with_column("Title", |workflow| workflow.spec.title.as_ref().map(render_text))
        .with_column("Role", |workflow| workflow.spec.role.as_ref().map(render_text))
        .with_column("Inputs", |workflow| render_names(workflow.spec.inputs.iter().map(|input| &input.name)))
        .with_column("Updated", |workflow| render_time(workflow.updated_at));
    Ok(render_list_page(&user, ResourceKind::Workflows, table, page.next.as_deref()))
}

pub async fn list_playbooks(user: CurrentUser) -> PageResult {
    let page = user.client.list_playbooks(&user.build_page_query()).send().await?;
    let table = start_table(ResourceKind::Playbooks, &page.items)
        .with_column("Title", |playbook| playbook.spec.title.as_ref().map(render_text))
        .with_column("Steps", |playbook| {
            render_names(playbook.spec.steps.iter().filter_map(|step| step.workflow.as_ref()))
        });
    Ok(render_list_page(&user, ResourceKind::Playbooks, table, page.next.as_deref()))
}

pub async fn list_agents(user: CurrentUser) -> PageResult {
    let page = user.client.list_agents(&user.build_page_query()).send().await?;
    let table = start_table(ResourceKind::Agents, &page.items)
        .with_column("Title", |agent| agent.spec.title.as_ref().map(render_text))
        .with_column("Roles", |agent| render_names(agent.spec.roles.iter()))
        .with_column("Model", |agent| agent.spec.session.model.as_ref().map(render_text))
        .with_actions(|agent| {
            Button::new("New token", user.client.create_agent_token(&agent.name))
                .with_result_view(ResultView::Token)
                .with_confirmation("The agent's current token will be revoked.")
                .render(&user)
        });
    Ok(render_list_page(&user, ResourceKind::Agents, table, page.next.as_deref()))
}

/// A table whose first column links to each resource.
fn start_table<T>(kind: ResourceKind, resources: &[ResourceView<T>]) -> Table<'_, ResourceView<T>> {
    Table::new(resources).with_column("Name", |resource| {
        html! { a href={ "/" (kind) "/" (encode_component(&resource.name)) } { (resource.name) } }
    })
}

fn render_names<'a>(names: impl Iterator<Item = &'a String>) -> Html {
    render_text(Vec::from_iter(names.map(String::as_str)).join(", "))
}

fn render_list_page<T>(
    user: &CurrentUser,
    kind: ResourceKind,
    table: Table<'_, T>,
    next_cursor: Option<&str>,
) -> Response {
    let actions = html! {
        @if user.is_admin() { a.button.primary href={ "/edit/" (kind) } { "New " (kind.singular_name()) } }
    };
    let body = html! {
        (table.render(&format!("There are no {kind} yet.")))
        (render_next_page_link(&user.url, next_cursor))
    };
    render_page(user, &format_label(kind.as_str()), actions, body)
}
