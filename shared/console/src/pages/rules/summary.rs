//! A rule's triggers and action in words, its badges, and its on/off switch.

use beckon_api_types::resources::ResourceView;
use beckon_api_types::rules::RuleView;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Action, ActionKind, Approval, Budget, ResourceKind, RunVia};
use beckon_domain::providers::Source;
use beckon_domain::trigger::Trigger;
use maud::{Html, html};
use serde_json::{Value, json};

use crate::components::button::Button;
use crate::current_user::CurrentUser;
use crate::html::links::link_to_resource;
use crate::html::text::{capitalize, format_inline, format_label};
use crate::html::widgets::render_badge;

/// Such as "Jira: issue created, if project is ENG". It reads the serialized trigger, so it covers every filter.
pub fn describe_trigger(trigger: &Trigger) -> String {
    let fields = json!(trigger);
    let filters: Vec<_> = fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !["source", "events", "inputs"].contains(&name.as_str()))
        .map(|(name, value)| describe_filter(trigger.source, name, value))
        .collect();
    let event_names =
        trigger.list_event_kinds().map(|kind| kind.as_str().replace('_', " ").replace("pr ", "pull request "));
    let events = Vec::from_iter(event_names).join(" or ");
    match trigger.source {
        Source::Cron => capitalize(&filters.join(", ")),
        Source::Manual => "Only when triggered manually".to_owned(),
        source if filters.is_empty() => format!("{}: {events}", format_label(source.as_str())),
        source => format!("{}: {events}, if {}", format_label(source.as_str()), filters.join(" and ")),
    }
}

fn describe_filter(source: Source, name: &str, value: &Value) -> String {
    let words = name.replace('_', " ");
    match value {
        Value::Bool(true) if name == "mention" => "it mentions Beckon".to_owned(),
        Value::String(expression) if name == "cron" => match expression.parse::<croner::Cron>() {
            Ok(cron) => cron.describe().trim_end_matches('.').to_owned(),
            Err(_) => expression.clone(),
        },
        Value::Array(alternatives) => {
            format!("{words} is {}", Vec::from_iter(alternatives.iter().map(format_inline)).join(" or "))
        }
        _ if source == Source::Cron || ["when", "where", "debounce"].contains(&name) => {
            format!("{words} {}", format_inline(value))
        }
        _ => format!("{words} is {}", format_inline(value)),
    }
}

pub fn render_action(config: &Config, action: &Action) -> Html {
    html! {
        @match action.kind {
            ActionKind::Workflow => {
                @let name = action.workflow.as_deref().unwrap_or_default();
                "Run " (link_to_resource(config, ResourceKind::Workflows, name))
            }
            ActionKind::Playbook => {
                @if action.run_via == Some(RunVia::Immediately) { "Run " } @else { "Create a task for " }
                @match &action.playbook {
                    Some(name) => { (link_to_resource(config, ResourceKind::Playbooks, name)) }
                    None => { "the playbook of the ticket's type" }
                }
                @if action.approval == Some(Approval::Hold) { ", held for approval" }
            }
            ActionKind::Decide => { "Decide the request" }
        }
    }
}

pub fn render_rule_badges(view: &ResourceView<RuleView>) -> Html {
    let flags = [
        ("shadow", view.spec.rule.shadow),
        ("paused", view.spec.status.paused.is_some()),
        ("managed", view.managed_by.is_some()),
        ("budget", view.spec.rule.budget != Budget::default()),
    ];
    html! { @for (name, is_set) in flags { @if is_set { " " (render_badge(name)) } } }
}

/// A viewer sees the switch too, but disabled.
pub fn render_enabled_switch(user: &CurrentUser, view: &ResourceView<RuleView>) -> Html {
    let is_enabled = view.spec.rule.enabled;
    let is_read_only = !user.is_admin() || view.managed_by.is_some();
    let label = format!("Rule {}", view.name);
    let switch = html! {
        button.switch role="switch" aria-checked=(is_enabled) aria-label=(label) disabled[is_read_only] {}
    };
    Button::new(&label, user.client.save_rule(&view.name, &()))
        .with_expected_version(view.version)
        .with_hidden_field("enabled:yaml", !is_enabled)
        .render_form(user, switch)
}

pub fn get_rule_title(view: &ResourceView<RuleView>) -> &str {
    view.spec.rule.title.as_deref().unwrap_or(&view.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_is_described_with_its_events_and_all_its_filters() {
        for (trigger, expected) in [
            (
                json!({"source": "jira", "events": ["issue_created"], "issue_type": "Bug", "project": ["ENG", "OPS"]}),
                "Jira: issue created, if issue type is Bug and project is ENG or OPS",
            ),
            (json!({"source": "github", "events": ["pr_opened"]}), "GitHub: pull request opened"),
            (
                json!({"source": "linear", "events": ["comment_added"], "mention": true}),
                "Linear: comment added, if it mentions Beckon",
            ),
            (
                json!({"source": "cron", "at": "09:00", "timezone": "Asia/Singapore"}),
                "At 09:00, timezone Asia/Singapore",
            ),
        ] {
            assert_eq!(describe_trigger(&serde_json::from_value(trigger).unwrap()), expected);
        }
    }
}
