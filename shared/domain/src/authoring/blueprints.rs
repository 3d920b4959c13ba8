//! Blueprints: built-in rule templates, read from `blueprints.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::providers::{Source, TriggerField};
use crate::util::validation::ValidationError;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Blueprint {
    #[serde(default)]
    pub name: String,
    pub title: String,
    pub category: String,
    pub about: String,
    pub triggers: Vec<Value>,
    /// If omitted, the rule runs `workflow`.
    pub action: Option<Value>,
    pub workflow: Option<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BlueprintParams {
    /// The rule's name. Defaults to the blueprint's.
    pub name: Option<String>,
    pub workspace: Option<String>,
    /// For a schedule. UTC unless set.
    pub timezone: Option<String>,
    /// A tracker or code host that replaces the blueprint's source.
    #[param(inline)]
    pub source: Option<Source>,
    /// Restricts the rule to this project, team, board or repository.
    pub project: Option<String>,
}

pub static BLUEPRINTS: LazyLock<BTreeMap<String, Blueprint>> = LazyLock::new(|| {
    let mut blueprints: BTreeMap<String, Blueprint> =
        serde_saphyr::from_str(include_str!("blueprints.yaml")).expect("blueprints.yaml is valid");
    for (name, blueprint) in &mut blueprints {
        blueprint.name = name.clone();
    }
    blueprints
});

pub fn find_blueprint(name: &str) -> Result<&'static Blueprint, ValidationError> {
    BLUEPRINTS.get(name).ok_or_else(|| {
        let suggestion = crate::util::validation::find_closest_name(name, BLUEPRINTS.keys().map(String::as_str));
        let hint = suggestion.map_or("`beckon blueprints list` has them all".to_owned(), |suggestion| {
            format!("did you mean `{suggestion}`?")
        });
        ValidationError::new(
            "",
            format!("there is no blueprint named `{}`; {hint}", crate::util::text::to_single_line(name, 100)),
        )
    })
}

impl Blueprint {
    /// The configuration file that saves the blueprint's rule, and its workflow if it has one, as `name`.
    pub fn to_config_file(&self, name: &str, params: &BlueprintParams) -> Value {
        let triggers: Vec<_> = self.triggers.iter().map(|trigger| params.apply_to_trigger(trigger.clone())).collect();
        let mut rule = json!({"title": self.title, "triggers": triggers, "action": self.action});
        if let Some(workspace) = &params.workspace {
            rule["workspace"] = json!(workspace);
        }
        let mut file = json!({});
        if let Some(mut workflow) = self.workflow.clone() {
            rule["action"]["kind"] = "workflow".into();
            rule["action"]["workflow"] = name.into();
            workflow["title"] = json!(self.title);
            workflow["description"] = json!(self.about);
            file["workflows"] = json!({name: workflow});
        }
        file["rules"] = json!({name: rule});
        file
    }
}

impl BlueprintParams {
    fn apply_to_trigger(&self, mut trigger: Value) -> Value {
        if let Some(source) = self.source {
            trigger["source"] = json!(source);
        }
        if let Some(project) = &self.project {
            let source = Source::deserialize(&trigger["source"]).ok();
            let field = source.and_then(|source| source.spec().project_field).unwrap_or(TriggerField::Project);
            trigger[field.as_str()] = json!(project);
        }
        if let Some(timezone) = &self.timezone {
            trigger["timezone"] = json!(timezone);
        }
        trigger
    }
}
