//! The `workspaces` resource: links between tracker projects and repositories, with their limits.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    MAX_TITLE_BYTES, PullRequestPolicy, Reporting, RepositoryLink, RequestPermissions, Resource, ResourceKind,
    impl_resource_map,
};
use crate::config::Config;
use crate::ticket::Ticket;
use crate::util::config_values::Scalar;
use crate::util::text;
use crate::util::validation::{ValidationError, require, require_max_bytes, require_optional_value};

/// Each job stores a copy of its repositories.
const MAX_REPOSITORIES_BYTES: usize = 32 * 1024;

/// Links tracker projects to the repositories that their tickets are worked in.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {
    pub title: Option<String>,
    /// Its rules are paused while this is set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub archived: bool,
    pub projects: Vec<ProjectLink>,
    pub repositories: Vec<RepositoryLink>,
    #[serde(skip_serializing_if = "super::is_default")]
    pub pull_requests: PullRequestPolicy,
    /// How many runs may be active at once. No limit unless set.
    pub max_runs: Option<u32>,
    /// `wait` unless set.
    pub overflow: Option<Overflow>,
    #[serde(skip_serializing_if = "super::is_default")]
    pub statuses: StatusMapping,
    #[serde(skip_serializing_if = "super::is_default")]
    pub reporting: Reporting,
    /// The actions that a request may start in this workspace, and who may make one.
    #[serde(skip_serializing_if = "super::is_default")]
    pub requests: RequestPermissions,
    /// US dollars per UTC month.
    pub budget: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProjectLink {
    pub connection: String,
    pub key: Scalar,
}

/// What happens to work that exceeds a concurrency limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Overflow {
    Wait,
    Skip,
}

/// Overrides the default tracker status for each stage of a run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StatusMapping {
    pub started: Option<String>,
    pub validating: Option<String>,
    /// While its pull request is open. Defaults to `validating`.
    pub in_review: Option<String>,
    pub resolved: Option<String>,
    /// For a run that ends unresolved. Unless set, the ticket's status is unchanged.
    pub stopped: Option<String>,
}

impl Workspace {
    /// The connection name, if any, and the key of each linked project and repository.
    pub fn list_links(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let projects = self.projects.iter().map(|project| (Some(project.connection.as_str()), project.key.0.trim()));
        projects.chain(
            self.repositories.iter().map(|repository| (repository.connection.as_deref(), repository.name.as_str())),
        )
    }

    /// The repositories that work on `ticket` is done in: those that its labels or components select, or else the
    /// ticket's repository on a code host, or else all of them.
    pub fn select_repositories(&self, ticket: Option<&Ticket>) -> Vec<RepositoryLink> {
        let filter_links = |is_selected: fn(&RepositoryLink, &Ticket) -> bool| {
            let links = self.repositories.iter().filter(|link| ticket.is_some_and(|ticket| is_selected(link, ticket)));
            Some(Vec::from_iter(links.cloned())).filter(|links| !links.is_empty())
        };
        filter_links(RepositoryLink::is_selected_by)
            .or_else(|| filter_links(RepositoryLink::contains_ticket))
            .unwrap_or_else(|| match ticket {
                // The ticket's repository is not one of the workspace's.
                Some(Ticket { source, project: Some(_), .. }) if source.is_code_host() => Vec::new(),
                _ => self.repositories.clone(),
            })
    }

    fn validate_project(name: &str, project: &ProjectLink, config: &Config) -> Result<(), ValidationError> {
        let connection = config.find_tracker("connection", &project.connection)?;
        let site = connection.site();
        let spec = connection.kind.spec().source.expect("a tracker is an event source");
        for constraint in
            spec.value_constraints.iter().filter(|constraint| Some(constraint.field) == spec.project_field)
        {
            require((constraint.is_valid)(project.key.0.trim()), "key", constraint.problem)?;
        }
        require((1..=128).contains(&project.key.0.trim().len()), "key", "give the project's key, such as ENG")?;
        let is_same = |other: &ProjectLink| {
            text::eq_ignore_case(other.key.0.trim(), project.key.0.trim())
                && (spec.capabilities.has_single_tenant_sites || other.connection == project.connection)
                && config.connections.get(&other.connection).is_some_and(|other| other.spec.site() == site)
        };
        match config.workspaces.values().find(|other| other.name != name && other.spec.projects.iter().any(is_same)) {
            Some(other) => Err(ValidationError::new("key", format!("is already linked to workspace `{}`", other.name))),
            None => Ok(()),
        }
    }
}

impl Resource for Workspace {
    impl_resource_map!(Workspaces, workspaces);

    fn validate(&self, name: &str, config: &Config) -> Result<(), ValidationError> {
        require_max_bytes(MAX_TITLE_BYTES, "title", self.title.as_deref())?;
        require(self.projects.len() <= 200, "projects", "a workspace has at most 200 projects")?;
        for (index, project) in self.projects.iter().enumerate() {
            Self::validate_project(name, project, config)
                .map_err(|error| error.with_parent(&format!("projects[{index}]")))?;
        }
        require(self.repositories.len() <= 50, "repositories", "a workspace has at most 50 repositories")?;
        for (index, repository) in self.repositories.iter().enumerate() {
            repository.validate().map_err(|error| error.with_parent(&format!("repositories[{index}]")))?;
        }
        require_max_bytes(
            MAX_REPOSITORIES_BYTES,
            "repositories",
            serde_json::to_string(&self.repositories).ok().as_deref(),
        )?;
        self.pull_requests.validate().map_err(|error| error.with_parent("pull_requests"))?;
        let is_in_range = |max_runs: &u32| (1..=500).contains(max_runs);
        require_optional_value(self.max_runs, is_in_range, "max_runs", "use 1 to 500, or omit it for no limit")?;
        require(self.overflow.is_none() || self.max_runs.is_some(), "overflow", "only applies with `max_runs`")?;
        require_max_bytes(2000, "statuses", serde_json::to_string(&self.statuses).ok().as_deref())?;
        if let Some(budget) = self.budget {
            config.settings.validate_budget(budget, config)?;
        }
        self.requests.validate(config)?;
        self.reporting.validate(config)
    }

    fn list_references(&self) -> Vec<(ResourceKind, &str)> {
        let trackers = self.projects.iter().map(|project| (ResourceKind::Connections, project.connection.as_str()));
        trackers.chain(self.reporting.list_references()).chain(self.requests.list_references()).collect()
    }
}
