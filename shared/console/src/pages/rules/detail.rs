//! `/rules/{name}`: one rule's definition, statistics and controls.

use axum::extract::Path;
use beckon_api_types::resources::{PauseRequest, ResourceView};
use beckon_api_types::rules::{RuleStatus, RuleView, TriggerRequest};
use beckon_domain::config::Config;
use beckon_domain::config::resources::{ActionKind, ResourceKind};
use maud::{Html, html};

use super::summary::{describe_trigger, get_rule_title, render_action, render_enabled_switch, render_rule_badges};
use super::tabs::load_selected_tab;
use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::components::navigation::render_tabs;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::links::link_to_resource;
use crate::html::table::Properties;
use crate::html::text::{format_inline, format_label};
use crate::html::widgets::{render_dollars, render_text, render_time};

pub async fn show_rule(user: CurrentUser, Path(name): Path<String>) -> PageResult {
    let view = user.client.get_rule(&name).send().await?;
    let selected_tab = load_selected_tab(&user, &view).await?;
    let RuleView { rule, status } = &view.spec;
    let body = html! {
        @if let Some(pause) = &status.paused {
            div.banner {
                span { (pause.reason) }
                (Button::new("Resume", user.client.resume_rule(&name)).render(&user))
            }
        }
        @for warning in status.allowed_actions.iter().flat_map(|summary| &summary.warnings) { p.notice { (warning) } }
        div.card.stack {
            (render_definition(&user.config, &view))
            @if rule.action.kind != ActionKind::Decide { (render_trigger_form(&user, &view)) }
        }
        (render_statistics(status))
        (render_tabs(&user.url, "tab", "Log", &["revisions", "budget"]))
        (selected_tab)
    };
    Ok(render_page(&user, get_rule_title(&view), render_rule_actions(&user, &view), body))
}

fn render_rule_actions(user: &CurrentUser, view: &ResourceView<RuleView>) -> Html {
    let name = &view.name;
    let pause = Button::new("Pause", user.client.pause_rule(name, &PauseRequest::default()));
    let delete = Button::new("Delete", user.client.delete_rule(name))
        .with_redirect("/rules")
        .with_confirmation(format!("Delete {name} with its logs?"));
    html! {
        (render_rule_badges(view))
        (render_enabled_switch(user, view))
        @if view.spec.status.paused.is_none() { (pause.render(user)) }
        @if view.managed_by.is_none() {
            a.button href={ "/edit/rules?name=" (name) } { @if user.is_admin() { "Edit" } @else { "Simulate" } }
            (delete.render(user))
        }
    }
}

fn render_definition(config: &Config, view: &ResourceView<RuleView>) -> Html {
    let RuleView { rule, status } = &view.spec;
    let options = [
        ("Guardrails", format_inline(&rule.guardrails)),
        ("Reporting", format_inline(&rule.reporting)),
        ("Budget", format_inline(&rule.budget)),
        ("Managed by", view.managed_by.clone().unwrap_or_default()),
    ];
    html! {
        dl.definition-list {
            @for (index, trigger) in rule.triggers.iter().enumerate() {
                dt { @if index == 0 { "When" } @else { "Or" } }
                dd { (describe_trigger(trigger)) }
            }
            dt { "Then" }
            dd {
                (render_action(config, &rule.action))
                @if let Some(name) = &rule.workspace {
                    " in " (link_to_resource(config, ResourceKind::Workspaces, name))
                }
            }
            @for (workspace, actions) in status.allowed_actions.iter().flat_map(|summary| &summary.may_start) {
                dt { "May start" }
                dd { @if actions.is_empty() { "Nothing" } @else { (actions.join(", ")) } " in " (workspace) }
            }
            @for (label, value) in options {
                @if !value.is_empty() { dt { (label) } dd { (value) } }
            }
        }
    }
}

/// The "Run now" form, with a field for each input of the rule's workflow.
fn render_trigger_form(user: &CurrentUser, view: &ResourceView<RuleView>) -> Html {
    let mut button = Button::new("Run now", user.client.trigger_rule(&view.name, &TriggerRequest::default()))
        .with_text_input("ticket", "Ticket (optional)");
    let workflow = view.spec.rule.action.workflow.as_ref().and_then(|name| user.config.workflows.get(name));
    for input in workflow.iter().flat_map(|saved| &saved.spec.inputs) {
        button = button.with_text_input(&format!("inputs.{}", input.name), &format_label(&input.name));
    }
    button.with_text_input("hint", "Extra prompt").render(user)
}

fn render_statistics(status: &RuleStatus) -> Html {
    Properties::default()
        .with("Started", render_text(status.counts.started))
        .with("Completed", render_text(status.counts.completed))
        .with("Failed", render_text(status.counts.failed))
        .with("Skipped", render_text(status.counts.skipped))
        .with("Cost today", render_dollars(status.cost.today))
        .with("Cost this month", render_dollars(status.cost.this_month))
        .with("Next run", status.next_run.map(render_time))
        .render()
}
