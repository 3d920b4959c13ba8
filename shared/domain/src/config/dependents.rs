//! Finds what references a resource, and so prevents its deletion.

use std::fmt;

use super::Config;
use super::defaults::VALIDATION_WORKFLOW;
use super::resources::{Person, Playbook, Resource, ResourceKind, Rule, Workspace};
use crate::providers::Connection;

/// Something that references a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependent {
    Resource {
        kind: ResourceKind,
        name: String,
    },
    Settings,
    /// Every run with `validate` uses the validation workflow.
    RunValidation,
}

impl fmt::Display for Dependent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource { kind, name } => write!(formatter, "{} `{name}`", kind.singular_name()),
            Self::Settings => formatter.write_str("the settings"),
            Self::RunValidation => formatter.write_str("every run with `validate`"),
        }
    }
}

impl Config {
    /// What would break if the resource were deleted.
    pub fn find_dependents(&self, kind: ResourceKind, name: &str) -> Vec<Dependent> {
        let mut dependents: Vec<_> = self.find_dependents_of_type::<Rule>(kind, name).collect();
        dependents.extend(self.find_dependents_of_type::<Playbook>(kind, name));
        dependents.extend(self.find_dependents_of_type::<Workspace>(kind, name));
        dependents.extend(self.find_dependents_of_type::<Person>(kind, name));
        dependents.extend(self.find_dependents_of_type::<Connection>(kind, name));
        if self.settings.list_references().any(|reference| reference == (kind, name)) {
            dependents.push(Dependent::Settings);
        }
        if kind == ResourceKind::Workflows && name == VALIDATION_WORKFLOW {
            dependents.push(Dependent::RunValidation);
        }
        dependents
    }

    fn find_dependents_of_type<T: Resource>(&self, kind: ResourceKind, name: &str) -> impl Iterator<Item = Dependent> {
        let resources = T::get_map(self).values();
        resources
            .filter(move |saved| saved.spec.list_references().contains(&(kind, name)))
            .map(|saved| Dependent::Resource { kind: T::KIND, name: saved.name.clone() })
    }
}
