//! The inputs of a rule: its triggers, its action and its options.

use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::Rule;
use beckon_domain::providers::{Source, TriggerField};
use beckon_domain::rule::schedule::RuleSchedule;
use beckon_domain::trigger::Trigger;
use beckon_domain::util::json::get_items;
use maud::{Html, html};
use serde_json::{Value, json};

use super::inputs::{FormRenderer, InputOptions};
use super::schema::get_definition;
use super::suggestions::{build_input_options, build_suggestions_url};
use crate::html::text::{capitalize, format_label, strip_backticks};
use crate::html::widgets::render_time;

/// Filters that are always visible if the source has them. The others are under "More filters".
const COMMON_FILTERS: &[TriggerField] = &[
    TriggerField::Project,
    TriggerField::Team,
    TriggerField::DataSource,
    TriggerField::Repository,
    TriggerField::Binding,
    TriggerField::IssueType,
    TriggerField::Status,
    TriggerField::Assignee,
    TriggerField::Label,
    TriggerField::LabelAdded,
    TriggerField::Mention,
    TriggerField::Table,
    TriggerField::Where,
    TriggerField::EventSource,
    TriggerField::DetailType,
    TriggerField::Workflow,
    TriggerField::Outcome,
    TriggerField::Paths,
    TriggerField::Preset,
    TriggerField::Cron,
    TriggerField::Every,
    TriggerField::At,
    TriggerField::Days,
    TriggerField::Timezone,
];
const PLAYBOOK_ACTION_FIELDS: &[&str] =
    &["kind", "playbook", "run_via", "approval", "sync_status", "validate", "effort", "hint"];
const DECIDE_ACTION_FIELDS: &[&str] = &["kind", "confirm", "effort", "hint"];
const WORKFLOW_ACTION_FIELDS: &[&str] = &["kind", "workflow", "agent", "then", "effort", "inputs", "hint"];
/// For an action whose workflow is created with the rule.
const NEW_WORKFLOW_ACTION_FIELDS: &[&str] = &["kind", "agent", "effort"];
const NEW_WORKFLOW_FIELDS: &[&str] = &["title", "role", "steps", "description", "prompt", "session", "guardrails"];
const OPTION_FIELDS: &[&str] = &[
    "title",
    "enabled",
    "shadow",
    "workspace",
    "max_concurrent",
    "overflow",
    "pause_after_failures",
    "budget",
    "guardrails",
    "reporting",
];
const NEXT_RUN_COUNT: usize = 3;

pub fn render_rule_inputs(config: &Config, form: &FormRenderer<'_>, now: Time) -> Html {
    let trigger_count = get_items(form.state.get_value("body.triggers")).len();
    let get_options = |name: &str| build_input_options(config, name);
    html! {
        section.stack {
            h2 {
                "Triggers "
                span.muted { "Every filter that is set must match. Separate a filter's values with commas." }
            }
            @for index in 0..trigger_count {
                div.card {
                    (TriggerForm::new(config, form, index).render(now))
                    @if trigger_count > 1 {
                        p { button name="_step" value={ "remove-" (index) } { "Remove this trigger" } }
                    }
                }
            }
            div { button name="_step" value="add" { "Add a trigger" } }
        }
        section {
            h2 { "Action" }
            div.card { (render_action_inputs(config, form)) }
        }
        section {
            h2 { "Options" }
            div.card { (form.render_inputs(get_definition("Rule"), "body", OPTION_FIELDS, &get_options)) }
        }
    }
}

fn render_action_inputs(config: &Config, form: &FormRenderer<'_>) -> Html {
    let get_options = |name: &str| build_input_options(config, name);
    let has_new_workflow = form.state.get_value("workflow").is_object();
    let is_new_rule = form.state.get_value("version").is_null();
    let kind = form.state.get_value("body.action.kind").as_str().unwrap_or("workflow");
    let action_fields = match kind {
        "playbook" => PLAYBOOK_ACTION_FIELDS,
        "decide" => DECIDE_ACTION_FIELDS,
        _ if has_new_workflow => NEW_WORKFLOW_ACTION_FIELDS,
        _ => WORKFLOW_ACTION_FIELDS,
    };
    html! {
        (form.render_inputs(get_definition("Action"), "body.action", action_fields, &get_options))
        @if kind == "workflow" && has_new_workflow {
            (form.render_inputs(get_definition("Workflow"), "workflow", NEW_WORKFLOW_FIELDS, &get_options))
        } @else if kind == "workflow" && is_new_rule {
            p { button name="_step" value="prompt" { "Write a new prompt instead" } }
        }
    }
}

/// The inputs of one trigger, which depend on its source.
struct TriggerForm<'a> {
    config: &'a Config,
    form: &'a FormRenderer<'a>,
    path: String,
    value: &'a Value,
    /// `None` if the form's value is not a source that a trigger can have.
    source: Option<Source>,
}

impl<'a> TriggerForm<'a> {
    fn new(config: &'a Config, form: &'a FormRenderer<'a>, index: usize) -> Self {
        let path = format!("body.triggers.{index}");
        let value = form.state.get_value(&path);
        let source = list_trigger_sources().find(|source| value["source"] == source.as_str());
        Self { config, form, path, value, source }
    }

    fn render(&self, now: Time) -> Html {
        let event_names = self.list_event_names();
        let filters = self.source.map_or(&[][..], |source| source.spec().trigger_fields);
        let mut visible_fields = if event_names.len() > 1 { vec!["source", "events"] } else { vec!["source"] };
        let mut collapsed_fields = Vec::new();
        for filter in filters {
            let fields = if COMMON_FILTERS.contains(filter) { &mut visible_fields } else { &mut collapsed_fields };
            fields.push(filter.as_str());
        }
        let lacks_connection = filters.contains(&TriggerField::Connection) && self.list_connections().is_empty();
        html! {
            @if let Some(error) = self.form.claim_error(&self.path) {
                p.alert { (strip_backticks(&capitalize(error))) }
            }
            // A source with one event kind has no checkboxes, so this preserves an explicit `events`.
            @if event_names.len() == 1 && self.value["events"] == json!(event_names) {
                input type="hidden" name={ (self.path) ".events:each" } value=(event_names[0]);
            }
            (self.render_fields(&visible_fields))
            @if let Some(source) = self.source.filter(|_| lacks_connection) {
                p.notice {
                    (format_label(source.as_str())) " is not connected, so this cannot fire yet. Its filters are kept. "
                    a href="/edit/connections" { "Connect it" }
                }
            }
            (self.render_next_runs(now).unwrap_or_default())
            @if !collapsed_fields.is_empty() {
                details open[collapsed_fields.iter().any(|name| !self.value[name].is_null())] {
                    summary { "More filters" }
                    (self.render_fields(&collapsed_fields))
                }
            }
        }
    }

    fn render_fields(&self, names: &[&str]) -> Html {
        self.form.render_inputs(get_definition("Trigger"), &self.path, names, &|name| self.build_options(name))
    }

    fn list_event_names(&self) -> Vec<String> {
        self.source.iter().flat_map(|source| source.spec().event_kinds).map(ToString::to_string).collect()
    }

    /// The names of the connections whose events the trigger can match.
    fn list_connections(&self) -> Vec<&'a str> {
        let selected_name = self.value["connection"].as_str();
        let connections = self.config.connections.values().filter(|saved| {
            self.source.is_some()
                && saved.spec.kind.source() == self.source
                && selected_name.is_none_or(|name| name == saved.name)
        });
        connections.map(|saved| saved.name.as_str()).collect()
    }

    fn build_options(&self, name: &str) -> InputOptions {
        let choices = match name {
            "source" => {
                let mut names: Vec<_> = list_trigger_sources().map(|source| source.to_string()).collect();
                names.sort();
                names
            }
            "events" => self.list_event_names(),
            "mention" => ["true", "handle", "identity"].map(str::to_owned).into(),
            _ => Vec::new(),
        };
        let connection_with_token =
            self.list_connections().into_iter().find(|name| self.config.connections[*name].spec.token.is_some());
        InputOptions {
            choices,
            suggestions_url: connection_with_token.and_then(|connection| build_suggestions_url(connection, name)),
            refreshes_form: name == "source" || self.source == Some(Source::Cron),
            is_list_filter: is_list_filter(name),
            ..build_input_options(self.config, name)
        }
    }

    /// `None` unless the trigger is a valid schedule.
    fn render_next_runs(&self, now: Time) -> Option<Html> {
        let trigger: Trigger = serde_json::from_value(self.value.clone()).ok()?;
        let rule = Rule { enabled: true, triggers: vec![trigger], ..Rule::default() };
        let schedule = RuleSchedule::from_rule(&rule);
        let times: Vec<_> = schedule.list_times_after(now).take(NEXT_RUN_COUNT).collect();
        (!times.is_empty()).then(|| {
            html! {
                p.muted {
                    "Next runs: "
                    @for (index, time) in times.iter().enumerate() { @if index > 0 { " · " } (render_time(*time)) }
                }
            }
        })
    }
}

/// Chat messages are requests, which no trigger matches.
fn list_trigger_sources() -> impl Iterator<Item = Source> {
    Source::ALL.iter().copied().filter(|source| !source.is_chat())
}

/// Whether the field takes several values. Such filters have the same schema as `project`: a string or an array.
fn is_list_filter(name: &str) -> bool {
    let properties = &get_definition("Trigger")["properties"];
    name == "events" || properties[name]["oneOf"] == properties["project"]["oneOf"]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::editor::schema::list_property_names;

    #[test]
    fn the_editor_has_an_input_for_every_field_of_a_rule_and_its_action() {
        let action_fields = [PLAYBOOK_ACTION_FIELDS, DECIDE_ACTION_FIELDS, WORKFLOW_ACTION_FIELDS].concat();
        let rule_fields = [OPTION_FIELDS, &["triggers", "action"]].concat();
        for (definition, mut names) in [("Action", action_fields), ("Rule", rule_fields)] {
            names.sort_unstable();
            names.dedup();
            assert_eq!(names, list_property_names(get_definition(definition)));
        }
    }

    #[test]
    fn filters_that_take_several_values_are_recognized_by_their_schema() {
        assert_eq!(
            ["events", "label", "days", "title", "min_author"].map(is_list_filter),
            [true, true, true, false, false]
        );
    }
}
