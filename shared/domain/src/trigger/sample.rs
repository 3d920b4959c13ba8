//! Sample events for simulations, and completing one so that a trigger matches it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::TriggerBody;
use super::filters::COMMENT_EVENT_KINDS;
use crate::event::ReviewVerdict;
use crate::event::payload::PathFilters;
use crate::providers::{EventKind, Source};
use crate::states::JobState;
use crate::util::config_values::{AnyOf, Scalar};
use crate::util::time::Time;
use crate::util::validation::{ValidationError, parse, require_value};

/// A synthetic event. In a simulation, omitted fields take the values that the rule's trigger expects.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SampleEvent {
    pub source: Option<Source>,
    pub connection: Option<String>,
    /// One of a trigger's `events`.
    pub kind: Option<EventKind>,
    pub key: Option<Scalar>,
    /// The ticket's project, team, repository, data source or binding.
    #[serde(alias = "team", alias = "repository", alias = "data_source", alias = "binding")]
    pub project: Option<Scalar>,
    pub issue_type: Option<Scalar>,
    pub status: Option<Scalar>,
    pub assignee: Option<Scalar>,
    pub priority: Option<Scalar>,
    #[serde(alias = "component")]
    #[schema(value_type = Option<Vec<String>>)]
    pub components: Option<AnyOf<Scalar>>,
    #[serde(alias = "label")]
    #[schema(value_type = Option<Vec<String>>)]
    pub labels: Option<AnyOf<Scalar>>,
    pub label_added: Option<Scalar>,
    #[serde(alias = "title")]
    pub summary: Option<Scalar>,
    pub description: Option<Scalar>,
    pub comment: Option<Scalar>,
    /// The event's actor, and the ticket's author.
    pub author: Option<Scalar>,
    pub outsider: bool,
    pub branch: Option<Scalar>,
    pub base_branch: Option<Scalar>,
    pub verdict: Option<ReviewVerdict>,
    pub workflow: Option<Scalar>,
    pub agent: Option<Scalar>,
    pub outcome: Option<JobState>,
    /// The JSON that an application or a runner sends.
    pub payload: Option<Value>,
    /// A scheduled time. The next one unless set.
    pub slot: Option<Time>,
}

impl SampleEvent {
    /// Parses `NAME=VALUE` pairs. `payload` is JSON, and `labels` and `components` are separated by commas.
    pub fn from_pairs(pairs: &[(String, String)]) -> Result<Self, ValidationError> {
        let mut fields = Map::new();
        for (name, text) in pairs {
            let value = match name.as_str() {
                "outsider" => {
                    require_value(matches!(text.trim(), "true" | "false"), name, text, "use true or false")?;
                    Value::from(text.trim() == "true")
                }
                "payload" => {
                    serde_json::from_str(text).map_err(|error| ValidationError::new(name, error.to_string()))?
                }
                "labels" | "label" | "components" | "component" => {
                    text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
                }
                _ => Value::from(text.as_str()),
            };
            fields.insert(name.clone(), value);
        }
        parse(fields.into())
    }

    /// `kind`, or else the kind that the other fields imply.
    pub fn infer_kind(&self) -> Option<EventKind> {
        self.kind
            .or(self.verdict.map(|_| EventKind::ReviewSubmitted))
            .or(self.comment.as_ref().map(|_| EventKind::CommentAdded))
            .or(self.label_added.as_ref().map(|_| EventKind::IssueUpdated))
    }

    /// `project`, or else the prefix of `key`.
    pub fn infer_project(&self) -> Option<Scalar> {
        self.project.clone().or_else(|| {
            let key = &self.key.as_ref()?.0;
            let (prefix, _number) = key.rsplit_once(['#', '!']).or(key.rsplit_once('-'))?;
            Some(Scalar(prefix.to_owned()))
        })
    }

    pub fn list_components(&self) -> Vec<String> {
        self.components.iter().flat_map(AnyOf::values).map(str::to_owned).collect()
    }

    /// `labels` and `label_added`.
    pub fn list_labels(&self) -> Vec<String> {
        let labels = self.labels.iter().flat_map(|labels| &labels.0);
        labels.chain(&self.label_added).map(|label| label.0.clone()).collect()
    }
}

/// A sample event that a trigger's filters are completing. The comment and the payload depend on several filters, so
/// their parts are collected first.
pub(super) struct SampleBuilder<'a> {
    pub trigger: &'a TriggerBody,
    pub event: SampleEvent,
    /// The settings' `handle`.
    pub handle: &'a str,
    pub mentioned_login: Option<String>,
    pub comment_text: Option<Scalar>,
    /// Payload paths that need a value, whichever it is.
    pub required_paths: Vec<String>,
    expected_path_values: Vec<PathValue>,
    top_level_fields: Map<String, Value>,
}

struct PathValue {
    path: String,
    value: String,
}

impl<'a> SampleBuilder<'a> {
    pub fn new(trigger: &'a TriggerBody, event: SampleEvent, handle: &'a str) -> Self {
        let kind = event.infer_kind().or(trigger.get_default_event_kind());
        Self {
            trigger,
            event: SampleEvent { kind, project: event.infer_project(), ..event },
            handle,
            mentioned_login: None,
            comment_text: None,
            required_paths: trigger.inputs.values().cloned().collect(),
            expected_path_values: Vec::new(),
            top_level_fields: Map::new(),
        }
    }

    pub fn has_kind(&self, kinds: &[EventKind]) -> bool {
        self.event.kind.is_some_and(|kind| kinds.contains(&kind))
    }

    /// Sets a field at the top level of the payload, outside any record.
    pub fn set_payload_field(&mut self, name: &str, value: Value) {
        self.top_level_fields.insert(name.to_owned(), value);
    }

    pub fn expect_path_values(&mut self, expected: &PathFilters) {
        for (path, values) in expected {
            if let Some(value) = values.values().next() {
                self.expected_path_values.push(PathValue { path: path.clone(), value: value.to_owned() });
            }
        }
    }

    pub fn finish(mut self) -> SampleEvent {
        if self.event.comment.is_none() && self.has_kind(COMMENT_EVENT_KINDS) {
            let mention = self.mentioned_login.as_ref().map(|login| format!("@{login} ")).unwrap_or_default();
            let text = self.comment_text.as_ref().map_or("Please take a look.", |text| &text.0);
            self.event.comment = Some(Scalar(format!("{mention}{text}")));
        }
        if self.event.payload.is_none() && self.trigger.source.has_payload() {
            self.event.payload = Some(self.build_payload());
        }
        self.event
    }

    fn build_payload(&self) -> Value {
        let mut path_root = json!({});
        for path in &self.required_paths {
            set_path(&mut path_root, path, "sample");
        }
        for PathValue { path, value } in &self.expected_path_values {
            set_path(&mut path_root, path, value);
        }
        let has_records = self.trigger.source.spec().event_kinds.iter().any(|kind| kind.is_record_change());
        let mut payload = if has_records { json!({"record": path_root, "old_record": {}}) } else { path_root };
        for (name, value) in &self.top_level_fields {
            payload[name] = value.clone();
        }
        payload
    }
}

/// Sets the value at `path`, and replaces any ancestor that is not an object.
fn set_path(root: &mut Value, path: &str, value: &str) {
    let mut node = root;
    for name in path.strip_prefix('/').map_or(path.split('.'), |pointer| pointer.split('/')) {
        if !node.is_object() {
            *node = json!({});
        }
        node = &mut node[name];
    }
    *node = value.into();
}
