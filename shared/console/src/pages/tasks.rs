//! `/tasks` and `/tasks/{id}`: the task pool, approvals and blockers.

use axum::extract::Path;
use beckon_api_types::playbooks::{AssignPlaybookRequest, BlockerRequest, PriorityRequest, TaskView};
use beckon_domain::config::Config;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::id::TaskId;
use beckon_domain::playbook::task::TaskState;
use maud::{Html, html};

use super::work::{render_cancel_button, render_work_list};
use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::links::{link_to_resource, link_to_run, link_to_task, link_to_ticket};
use crate::html::table::{Properties, Table};
use crate::html::widgets::{render_badge, render_section, render_text, render_time};

pub async fn list_tasks(user: CurrentUser) -> PageResult {
    let page = user.client.list_tasks(&user.build_filtered_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Task", |task| link_to_task(task.id))
        .with_column("State", |task| render_badge(task.state))
        .with_column("Ticket", |task| link_to_ticket(&task.ticket))
        .with_column("Playbook", |task| link_to_playbook(&user.config, task))
        .with_column("Detail", render_detail)
        .with_column("Run", |task| task.run.map(link_to_run))
        .with_column("Created", |task| render_time(task.created_at))
        .with_actions(|task| render_approval_buttons(&user, task))
        .render("No tasks match.");
    Ok(render_work_list(&user, "Tasks", TaskState::ALL, table, page.next.as_deref()))
}

pub async fn show_task(user: CurrentUser, Path(id): Path<TaskId>) -> PageResult {
    let task = user.client.get_task(id).send().await?;
    let actions = html! {
        (render_approval_buttons(&user, &task))
        @if task.finished_at.is_none() {
            (render_cancel_button(&user, user.client.cancel_task(id)))
        } @else {
            (Button::new("Reopen", user.client.reopen_task(id)).render(&user))
        }
    };
    let body = html! {
        (render_properties(&user.config, &task))
        (render_section("Blockers", render_blockers(&user, &task)))
        @if task.state.is_pending() { (render_edit_forms(&user, id)) }
    };
    Ok(render_page(&user, &format!("Task {id}"), actions, body))
}

fn link_to_playbook(config: &Config, task: &TaskView) -> Option<Html> {
    task.playbook.as_ref().map(|name| link_to_resource(config, ResourceKind::Playbooks, name))
}

/// Why the task has not started, or how it ended.
fn render_detail(task: &TaskView) -> Option<Html> {
    task.waiting.as_ref().or(task.note.as_ref()).map(render_text)
}

fn render_approval_buttons(user: &CurrentUser, task: &TaskView) -> Html {
    html! {
        @if task.state == TaskState::NeedsApproval {
            (Button::new("Approve", user.client.approve_task(task.id)).with_primary_style().render(user))
            (Button::new("Reject", user.client.reject_task(task.id)).render(user))
        }
    }
}

fn render_properties(config: &Config, task: &TaskView) -> Html {
    Properties::default()
        .with("State", render_badge(task.state))
        .with("Ticket", link_to_ticket(&task.ticket))
        .with("Playbook", link_to_playbook(config, task))
        .with("Priority", render_text(task.priority))
        .with("Rule", task.rule.as_ref().map(|name| link_to_resource(config, ResourceKind::Rules, name)))
        .with("Workspace", task.workspace.as_ref().map(|name| link_to_resource(config, ResourceKind::Workspaces, name)))
        .with("Run", task.run.map(link_to_run))
        .with("Created", render_time(task.created_at))
        .with("Detail", render_detail(task))
        .render()
}

fn render_blockers(user: &CurrentUser, task: &TaskView) -> Html {
    let render_flag = |is_set: bool| render_text(if is_set { "Yes" } else { "No" });
    Table::new(&task.blockers)
        .with_column("Ticket", |blocker| render_text(&blocker.key))
        .with_column("Open", |blocker| render_flag(blocker.open))
        .with_column("Added manually", |blocker| render_flag(blocker.is_manual))
        .with_actions(|blocker| {
            let call = user.client.unblock_task(task.id, &BlockerRequest { by: String::new() });
            let unblock = Button::new("Unblock", call).with_hidden_field("by", &blocker.key);
            html! { @if task.state.is_pending() && blocker.open { (unblock.render(user)) } }
        })
        .render("This task has no blockers.")
}

fn render_edit_forms(user: &CurrentUser, id: TaskId) -> Html {
    let client = &user.client;
    let forms = [
        Button::new("Block", client.block_task(id, &BlockerRequest { by: String::new() }))
            .with_text_input("by", "Blocking ticket"),
        Button::new("Assign", client.assign_playbook(id, &AssignPlaybookRequest { playbook: String::new() }))
            .with_text_input("playbook", "Another playbook"),
        Button::new("Set", client.set_task_priority(id, &PriorityRequest { priority: 0 }))
            .with_text_input("priority:yaml", "Priority"),
    ];
    html! { div.row.wrap { @for form in forms { (form.render(user)) } } }
}
