//! `beckon plan` and `beckon apply`: the API calls that make a configuration agree with a configuration file.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::config_file::{MAX_ERRORS, SECRET_FIELDS, build_default_config, parse_env_reference, validate_sections};
use crate::config::resources::{READ_ONLY_FIELDS, Resource, ResourceKind, ResourceVisitor, Rule, validate_name};
use crate::config::revision::{FieldChange, diff_values};
use crate::config::{Config, Dependent};
use crate::providers::ConnectionBody;
use crate::util::text::format_list;
use crate::util::validation::{ValidationError, parse, require};

/// The settings that reference resources, and so are patched after those are saved.
const DEPENDENT_SETTINGS: [&str; 3] = ["routing", "reporting", "provider"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PlanOperation {
    Create,
    Update,
    /// A connection that already agrees with the file, unless the value of a secret has changed.
    Keep,
    Delete,
}

impl PlanOperation {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// One API call: a PUT, a DELETE, or for the settings a PATCH.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PlanStep {
    pub op: PlanOperation,
    /// The resource's path under `/v1`.
    pub path: String,
    /// The request body. Secrets are still `${env:NAME}` references.
    pub body: Value,
    pub diff: Vec<FieldChange>,
}

/// What happens to a stored resource that is absent from a section which the file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnlistedResources {
    Keep,
    Prune,
}

pub struct ApplyPlan {
    /// The configuration after the steps.
    pub config: Config,
    /// In an order in which each passes validation.
    pub steps: Vec<PlanStep>,
    pub errors: Vec<ValidationError>,
}

impl ApplyPlan {
    pub fn build(config: &Config, file: &Value, unlisted: UnlistedResources) -> Self {
        let mut plan = Self { config: config.clone(), steps: Vec::new(), errors: validate_sections(file) };
        if !plan.errors.is_empty() {
            return plan;
        }
        let settings = file["settings"].as_object().cloned().unwrap_or_default().into_iter();
        let (dependent_settings, independent_settings) =
            settings.partition(|(name, _)| DEPENDENT_SETTINGS.contains(&name.as_str()));
        // These go first, so that a pause or a cap is in force before any rule is.
        plan.patch_settings(independent_settings);
        plan.plan_rule_dependencies(config, file);
        plan.patch_settings(dependent_settings);
        plan.plan_section(ResourceKind::Rules, file);
        if unlisted == UnlistedResources::Prune {
            plan.prune_resources(file);
        }
        plan.drop_secondary_errors(file);
        plan
    }

    /// The configuration with the file applied, or the first error.
    pub fn into_config(self) -> Result<Config, ValidationError> {
        self.errors.into_iter().next().map_or(Ok(self.config), Err)
    }

    /// Plans every section except `rules`. `stored` is the configuration before the plan.
    fn plan_rule_dependencies(&mut self, stored: &Config, file: &Value) {
        // A chat connection and its workspace may reference each other, so the connection is first saved without it.
        let needs_new_workspace =
            |body: &Value| body["workspace"].as_str().is_some_and(|name| !stored.workspaces.contains_key(name));
        for (name, body) in list_entries(file, ResourceKind::Connections) {
            let mut body = body.clone();
            if needs_new_workspace(&body) {
                body["workspace"] = json!(stored.connections.get(name).and_then(|saved| saved.spec.workspace.as_ref()));
            }
            self.plan_resource(ResourceKind::Connections, name, &body);
        }
        for &kind in ResourceKind::ALL {
            if kind != ResourceKind::Connections && kind != ResourceKind::Rules {
                self.plan_section(kind, file);
            }
        }
        for (name, body) in list_entries(file, ResourceKind::Connections).filter(|(_, body)| needs_new_workspace(body))
        {
            self.plan_resource(ResourceKind::Connections, name, body);
        }
    }

    fn plan_section(&mut self, kind: ResourceKind, file: &Value) {
        for (name, body) in list_entries(file, kind) {
            self.plan_resource(kind, name, body);
        }
    }

    /// A resource that could not be parsed is unknown to those that reference it. Only the parse error is reported.
    fn drop_secondary_errors(&mut self, file: &Value) {
        let is_secondary = |error: &ValidationError| {
            error.unknown_name.as_ref().is_some_and(|unknown| {
                let kind = ResourceKind::ALL.iter().find(|kind| kind.singular_name() == unknown.noun);
                kind.is_some_and(|kind| file[kind.as_str()].get(&unknown.name).is_some())
            })
        };
        if !self.errors.iter().all(is_secondary) {
            self.errors.retain(|error| !is_secondary(error));
        }
        self.errors.dedup();
    }

    fn patch_settings(&mut self, fields: Map<String, Value>) {
        let before = json!(self.config.settings);
        let body = Value::from(fields);
        let result = self.config.settings.apply_patch(body.clone()).and_then(|settings| {
            self.config.settings = settings;
            self.config.settings.validate(&self.config)
        });
        if let Err(error) = result {
            self.errors.push(error.with_parent("settings"));
        }
        let diff = diff_values(&before, &json!(self.config.settings));
        if !diff.is_empty() {
            self.steps.push(PlanStep { op: PlanOperation::Update, path: "settings".to_owned(), body, diff });
        }
    }

    fn plan_resource(&mut self, kind: ResourceKind, name: &str, body: &Value) {
        if self.errors.len() < MAX_ERRORS
            && let Err(error) = self.try_plan_resource(kind, name, body)
        {
            self.errors.push(error.with_parent(&format!("{kind}.{name}")));
        }
    }

    fn try_plan_resource(&mut self, kind: ResourceKind, name: &str, body: &Value) -> Result<(), ValidationError> {
        validate_name("", name)?;
        require(body.is_object() || body.is_null(), "", "must be a set of fields, such as `title: …`")?;
        let mut fields = body.as_object().cloned().unwrap_or_default();
        fields.retain(|field, _| !READ_ONLY_FIELDS.contains(&field.as_str()));
        match kind {
            ResourceKind::Connections => self.plan_connection(name, fields),
            kind => kind.dispatch(PlanPut { plan: self, name, body: fields.into() }),
        }
    }

    /// The server cannot resolve `${env:NAME}`, so validation sees a placeholder for each secret, and the stored value
    /// for any other field. The step's body keeps the references.
    fn plan_connection(&mut self, name: &str, mut fields: Map<String, Value>) -> Result<(), ValidationError> {
        let mut from_env = fields.remove("from_env").filter(Value::is_object).unwrap_or(json!({}));
        let stored = self.config.connections.get(name).cloned();
        let stored_fields = stored.as_ref().map(|saved| saved.spec.to_definition_json()).unwrap_or_default();
        let mut resolved_fields = fields.clone();
        for (field, value) in resolved_fields.iter_mut().filter(|(_, value)| !value.is_null()) {
            let is_secret = SECRET_FIELDS.contains(&field.as_str());
            let Some(variable) = parse_env_reference(value) else {
                require(!is_secret, field, "keep secrets out of files; write ${env:NAME}")?;
                continue;
            };
            require(
                is_secret || stored_fields["from_env"][field] == variable,
                field,
                format!("{variable} is not set"),
            )?;
            from_env[field] = variable.into();
            *value = if is_secret { "a secret".into() } else { stored_fields[field].clone() };
        }
        fields.insert("from_env".to_owned(), from_env.clone());
        resolved_fields.insert("from_env".to_owned(), from_env);
        let body = parse::<ConnectionBody>(resolved_fields.into())?;
        let connection = body.merge_over(stored.as_ref().map(|saved| &saved.spec))?;
        self.put_resource(name, connection.with_placeholder_secrets(), fields.into())
    }

    /// An invalid `spec` is still inserted, so that the resources which reference it can be validated.
    fn put_resource<T: Resource>(&mut self, name: &str, spec: T, body: Value) -> Result<(), ValidationError> {
        let stored = T::get_map(&self.config).get(name);
        if let Some(owner) = stored.and_then(|saved| saved.owner.as_ref()) {
            let problem = format!("it is managed by `{owner}`; adopt it first, or choose another name");
            return Err(ValidationError::new("", problem));
        }
        let validation = spec.validate(name, &self.config);
        let diff = stored.map(|stored| diff_resources(name, &stored.spec, &spec));
        let op = match &diff {
            None => PlanOperation::Create,
            Some(diff) if diff.is_empty() => PlanOperation::Keep,
            Some(_) => PlanOperation::Update,
        };
        if op != PlanOperation::Keep || T::KIND == ResourceKind::Connections {
            self.steps.push(PlanStep { op, path: format!("{}/{name}", T::KIND), body, diff: diff.unwrap_or_default() });
        }
        if op != PlanOperation::Keep {
            self.config.insert_draft(name, spec);
        }
        validation
    }

    /// It keeps the resources that Beckon created, and those that applications manage.
    fn prune_resources(&mut self, file: &Value) {
        let mut built_in = build_default_config();
        for connection in self.config.connections.keys() {
            built_in.insert_draft(&Rule::format_assignment_rule_name(connection), Rule::default());
        }
        for &kind in ResourceKind::ALL.iter().rev() {
            match file.get(kind.as_str()) {
                None => {}
                Some(Value::Null) => {
                    let problem = format!("has no value; to prune them all, write `{kind}: {{}}`");
                    self.errors.push(ValidationError::new(kind.as_str(), problem));
                }
                Some(section) => kind.dispatch(PruneSection { plan: self, section, built_in: &built_in }),
            }
        }
    }

    fn delete_resource<T: Resource>(&mut self, name: &str) {
        let mut dependents =
            if T::KIND == ResourceKind::Rules { Vec::new() } else { self.config.find_dependents(T::KIND, name) };
        if T::KIND == ResourceKind::Connections {
            // Deleting a connection also deletes its assignment rule.
            let rule = Dependent::Resource { kind: ResourceKind::Rules, name: Rule::format_assignment_rule_name(name) };
            dependents.retain(|dependent| *dependent != rule);
        }
        if !dependents.is_empty() {
            let dependents: Vec<_> = dependents.iter().map(Dependent::to_string).collect();
            let problem = format!("`{name}` cannot be pruned, since it is used by {}", format_list(&dependents));
            self.errors.push(ValidationError::new(T::KIND.as_str(), problem));
        }
        T::get_map_mut(&mut self.config).remove(name);
        let path = format!("{}/{name}", T::KIND);
        self.steps.push(PlanStep { op: PlanOperation::Delete, path, body: Value::Null, diff: Vec::new() });
    }
}

fn list_entries(file: &Value, kind: ResourceKind) -> impl Iterator<Item = (&String, &Value)> {
    file[kind.as_str()].as_object().into_iter().flatten()
}

fn diff_resources<T: Resource>(name: &str, before: &T, after: &T) -> Vec<FieldChange> {
    let mut changes = diff_values(&before.to_export_json(name), &after.to_export_json(name));
    // The value of a variable can change under the same reference. It may be sensitive, so it is not shown.
    for FieldChange { field, .. } in diff_values(&before.to_definition_json(), &after.to_definition_json()) {
        if !field.starts_with("from_env") && changes.iter().all(|change| change.field != field) {
            changes.push(FieldChange { field, before: "its variable's old value".into(), after: "a new one".into() });
        }
    }
    changes
}

/// Parses `body` as the visited resource type, and plans saving it.
struct PlanPut<'a> {
    plan: &'a mut ApplyPlan,
    name: &'a str,
    body: Value,
}

impl ResourceVisitor for PlanPut<'_> {
    type Output = Result<(), ValidationError>;

    fn visit<T: Resource>(self) -> Self::Output {
        self.plan.put_resource(self.name, parse::<T>(self.body.clone())?, self.body)
    }
}

/// Plans deleting the unmanaged resources of the visited type that are in neither `section` nor `built_in`.
struct PruneSection<'a> {
    plan: &'a mut ApplyPlan,
    section: &'a Value,
    built_in: &'a Config,
}

impl ResourceVisitor for PruneSection<'_> {
    type Output = ();

    fn visit<T: Resource>(self) {
        let unmanaged = T::get_map(&self.plan.config).values().filter(|saved| saved.owner.is_none());
        let is_unlisted =
            |name: &String| self.section.get(name).is_none() && !T::get_map(self.built_in).contains_key(name);
        let unlisted_names: Vec<_> = unmanaged.map(|saved| saved.name.clone()).filter(is_unlisted).collect();
        for name in unlisted_names {
            self.plan.delete_resource::<T>(&name);
        }
    }
}
