//! What is being edited, and conversions between the editor's draft and the API's types.

use axum::http::StatusCode;
use beckon_api_types::authoring::RuleDraft;
use beckon_domain::config::resources::{ResourceKind, is_valid_name};
use serde_json::{Value, json};

use crate::error::{PageError, PageResult};

#[derive(Clone, Copy, PartialEq)]
pub enum EditTarget {
    Settings,
    Resource(ResourceKind),
}

impl EditTarget {
    pub const RULE: Self = Self::Resource(ResourceKind::Rules);

    pub fn from_path_segment(segment: &str) -> PageResult<Self> {
        let mut targets = ResourceKind::ALL.iter().copied().map(Self::Resource).chain([Self::Settings]);
        let target = targets.find(|target| target.get_path_segment() == segment);
        target.ok_or_else(|| PageError::new(StatusCode::NOT_FOUND, "There is no such page."))
    }

    pub fn get_path_segment(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Resource(kind) => kind.as_str(),
        }
    }
}

pub fn build_default_trigger() -> Value {
    json!({"source": "jira"})
}

pub fn build_default_body(kind: ResourceKind) -> Value {
    match kind {
        ResourceKind::Rules => {
            json!({"enabled": true, "triggers": [build_default_trigger()], "action": {"kind": "workflow"}})
        }
        ResourceKind::Connections => json!({"kind": "jira"}),
        _ => json!({}),
    }
}

/// The draft's name, or `draft` until it has a valid one.
pub fn get_draft_name(draft: &Value) -> &str {
    draft["name"].as_str().filter(|name| is_valid_name(name)).unwrap_or("draft")
}

/// The editor's draft for a rule from a blueprint or a model.
pub fn convert_generated_rule(RuleDraft { rule: name, file, .. }: &RuleDraft) -> Value {
    let mut body = file["rules"][name].clone();
    body["enabled"] = true.into();
    json!({"name": name, "body": body, "workflow": file["workflows"][name]})
}

/// A rule's draft as a configuration file. Its new workflow, if any, gets the rule's name.
pub fn build_rule_file(draft: &Value) -> Value {
    let name = get_draft_name(draft);
    let mut file = json!({"rules": {name: draft["body"]}});
    if draft["workflow"].is_object() && draft["body"]["action"].is_object() {
        file["workflows"][name] = draft["workflow"].clone();
        file["rules"][name]["action"]["workflow"] = name.into();
    }
    file
}

/// Converts the `field` of an API error, which is relative to a resource or to a file, to the path of its input.
pub fn find_input_path(draft: &Value, field: &str) -> String {
    let name = get_draft_name(draft);
    let path = if let Some(rest) = field.strip_prefix(&format!("rules.{name}")) {
        format!("body{rest}")
    } else if let Some(rest) = field.strip_prefix(&format!("workflows.{name}")) {
        format!("workflow{rest}")
    } else if field == "name" {
        field.to_owned()
    } else {
        format!("body.{field}")
    };
    path.replace('[', ".").replace(']', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_workflow_gets_the_name_of_its_rule() {
        let draft =
            json!({"name": "triage", "body": {"action": {"workflow": "old"}}, "workflow": {"prompt": "Triage."}});
        let expected = json!({
            "rules": {"triage": {"action": {"workflow": "triage"}}},
            "workflows": {"triage": {"prompt": "Triage."}},
        });
        assert_eq!(build_rule_file(&draft), expected);
    }

    #[test]
    fn an_api_error_is_mapped_to_its_input() {
        let draft = json!({"name": "bugs"});
        for (field, expected) in [
            ("triggers[0].project", "body.triggers.0.project"),
            ("rules.bugs.action.playbook", "body.action.playbook"),
            ("workflows.bugs.prompt", "workflow.prompt"),
            ("name", "name"),
        ] {
            assert_eq!(find_input_path(&draft, field), expected);
        }
    }
}
