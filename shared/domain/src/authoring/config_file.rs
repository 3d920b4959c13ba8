//! The configuration file (rules as code): its sections and limits, environment references, and export.

use serde_json::{Map, Value, json};

use crate::config::resources::{Resource, ResourceKind, ResourceVisitor};
use crate::config::{Config, defaults};
use crate::util::json::count_values;
use crate::util::validation::{ValidationError, find_closest_name, require};

/// The fields of a connection that a file may only give as `${env:NAME}`.
pub const SECRET_FIELDS: [&str; 3] = ["token", "webhook_secret", "private_key"];
/// Validation and planning stop at this many errors.
pub(super) const MAX_ERRORS: usize = 1000;
const MAX_RESOURCES: usize = 20_000;
/// For one resource, or the settings.
const MAX_VALUES: usize = 20_000;

/// The variable name in `${env:NAME}`.
pub fn parse_env_reference(value: &Value) -> Option<&str> {
    value.as_str()?.trim().strip_circumfix("${env:", '}')
}

/// The configuration of a new account.
pub fn build_default_config() -> Config {
    let mut config = Config::default();
    for (name, workflow) in defaults::build_default_workflows() {
        config.insert_draft(name, workflow);
    }
    for (name, playbook) in defaults::build_default_playbooks() {
        config.insert_draft(name, playbook);
    }
    config
}

/// The file that describes `config`, without the resources that applications manage.
pub fn export_config(config: &Config) -> Value {
    struct ExportSection<'a>(&'a Config);

    impl ResourceVisitor for ExportSection<'_> {
        type Output = Value;

        fn visit<T: Resource>(self) -> Value {
            let unmanaged = T::get_map(self.0).values().filter(|saved| saved.owner.is_none());
            unmanaged.map(|saved| (saved.name.clone(), saved.spec.to_export_json(&saved.name))).collect()
        }
    }

    let sections = ResourceKind::ALL.iter().map(|kind| (kind.as_str(), kind.dispatch(ExportSection(config))));
    [("settings", json!(config.settings))].into_iter().chain(sections).collect()
}

/// Validates the file's top-level structure and size.
pub fn validate_sections(file: &Value) -> Vec<ValidationError> {
    let Some(sections) = file.as_object() else {
        return vec![ValidationError::new("", format!("it must hold sections named {}", format_section_names()))];
    };
    let resource_count: usize =
        ResourceKind::ALL.iter().filter_map(|kind| file[kind.as_str()].as_object()).map(Map::len).sum();
    if resource_count > MAX_RESOURCES {
        let problem = format!("it has {resource_count} resources; the limit is {MAX_RESOURCES}");
        return vec![ValidationError::new("", problem)];
    }
    sections.iter().filter_map(|(name, section)| validate_section(name, section).err()).take(MAX_ERRORS).collect()
}

fn list_section_names() -> impl Iterator<Item = &'static str> {
    ResourceKind::ALL.iter().map(|kind| kind.as_str()).chain(["settings"])
}

fn format_section_names() -> String {
    list_section_names().collect::<Vec<_>>().join(", ")
}

fn validate_section(name: &str, section: &Value) -> Result<(), ValidationError> {
    if !list_section_names().any(|section_name| section_name == name) {
        let hint = match find_closest_name(name, list_section_names()) {
            Some(suggestion) => format!("did you mean `{suggestion}`?"),
            None => format!("use {}", format_section_names()),
        };
        return Err(ValidationError::new(name, format!("is not a section; {hint}")));
    }
    require(section.is_object() || section.is_null(), name, "write each as `name: …`, not as a list")?;
    if name == "settings" {
        return validate_value_count(name, section);
    }
    for (resource_name, body) in section.as_object().into_iter().flatten() {
        validate_value_count(resource_name, body).map_err(|error| error.with_parent(name))?;
    }
    Ok(())
}

/// Planning copies a resource several times, so an oversized one is rejected before that.
fn validate_value_count(field: &str, body: &Value) -> Result<(), ValidationError> {
    let value_count = count_values(body);
    require(value_count <= MAX_VALUES, field, format!("has {value_count} values; the limit is {MAX_VALUES}"))
}
