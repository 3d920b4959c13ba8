//! The account's configuration: an immutable snapshot of the settings and every saved resource.

pub mod defaults;
mod dependents;
pub mod pause;
pub mod resources;
pub mod revision;
mod rule_index;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use dependents::Dependent;

use self::pause::{PauseHistory, ResourceControl};
use self::resources::{
    Agent, CredentialCheck, Person, Playbook, Resource, ResourceMap, Rule, Saved, Settings, Workflow, Workspace,
};
use self::rule_index::RuleIndex;
use crate::providers::{Connection, Provider, Source};
use crate::ticket::{Named, Ticket};
use crate::trigger::Trigger;
use crate::util::config_values::AnyOf;
use crate::util::text;
use crate::util::time::Time;
use crate::util::validation::ValidationError;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Increases with every change.
    pub version: u64,
    pub settings: Settings,
    pub pauses: PauseHistory,
    pub connections: ResourceMap<Connection>,
    pub verifications: BTreeMap<String, CredentialCheck>,
    /// Keyed by [`ResourceControl::format_resource_path`].
    pub controls: BTreeMap<String, ResourceControl>,
    pub agents: ResourceMap<Agent>,
    pub workflows: ResourceMap<Workflow>,
    pub playbooks: ResourceMap<Playbook>,
    pub workspaces: ResourceMap<Workspace>,
    pub people: ResourceMap<Person>,
    pub rules: ResourceMap<Rule>,
    index: RuleIndex,
}

impl Config {
    /// The `pull_requests` options of `workspace`, or the defaults.
    pub fn get_pull_request_policy(&self, workspace: Option<&String>) -> resources::PullRequestPolicy {
        let saved = workspace.and_then(|name| self.workspaces.get(name));
        saved.map(|saved| saved.spec.pull_requests.clone()).unwrap_or_default()
    }

    /// The resource called `name`. `field` is the request field that an error refers to.
    pub fn find<T: Resource>(&self, field: &str, name: &str) -> Result<&Arc<Saved<T>>, ValidationError> {
        let resources = T::get_map(self);
        resources.get(name).ok_or_else(|| {
            ValidationError::unknown_name(field, T::KIND.singular_name(), name, resources.keys().map(String::as_str))
        })
    }

    /// The tracker connection called `name`. `field` is the request field that an error refers to.
    pub fn find_tracker(&self, field: &str, name: &str) -> Result<&Connection, ValidationError> {
        let connection = &self.find::<Connection>(field, name)?.spec;
        let problem =
            || ValidationError::new(field, format!("`{name}` is a {} connection, not a tracker", connection.kind));
        connection.kind.is_tracker().then_some(connection).ok_or_else(problem)
    }

    /// The code host connection called `name`, or with `None` the first one.
    pub fn find_code_host(&self, name: Option<&String>) -> Option<&Saved<Connection>> {
        let is_code_host = |saved: &&Saved<Connection>| saved.spec.kind.source().is_some_and(Source::is_code_host);
        let mut code_hosts = self.connections.values().map(Arc::as_ref).filter(is_code_host);
        code_hosts.find(|saved| name.is_none_or(|name| *name == saved.name))
    }

    /// The connection that Beckon writes to `site` with: one that has a token, preferably of a dedicated account.
    /// `required_name` is [`Ticket::connection`].
    pub fn find_writer_connection(
        &self,
        site: &str,
        required_name: Option<&String>,
    ) -> Option<&Arc<Saved<Connection>>> {
        let on_site =
            self.connections.values().filter(|saved| saved.spec.kind.is_tracker() && saved.spec.site() == site);
        let writers =
            on_site.filter(|saved| saved.spec.token.is_some() && required_name.is_none_or(|name| *name == saved.name));
        writers.min_by_key(|saved| !saved.spec.is_dedicated())
    }

    /// The projects, repositories or bindings of connection `name` that workspaces and enabled rules reference.
    pub fn list_watched_projects(&self, name: &str) -> Vec<String> {
        let source = self.connections.get(name).and_then(|saved| saved.spec.kind.source());
        let triggers = self.rules.values().filter(|rule| rule.spec.enabled).flat_map(|rule| &rule.spec.triggers);
        let triggers = triggers.filter(|trigger| {
            Some(trigger.source) == source && trigger.get_connection().is_none_or(|connection| connection == name)
        });
        let linked = self.workspaces.values().flat_map(|workspace| workspace.spec.list_links());
        let linked =
            linked.filter(|(connection, _)| connection.is_none_or(|connection| connection == name)).map(|(_, key)| key);
        let mut keys: Vec<_> = linked
            .chain(triggers.filter_map(Trigger::get_project_filter).flat_map(AnyOf::values))
            .map(str::to_owned)
            .collect();
        keys.sort_by_cached_key(|key| text::fold_case(key));
        keys.dedup_by(|a, b| text::eq_ignore_case(a, b));
        keys
    }

    /// A saved rule, or the implicit rule of a chat connection.
    pub fn get_rule(&self, name: &str) -> Option<Arc<Saved<Rule>>> {
        match name.strip_prefix(Rule::CHAT_RULE_PREFIX) {
            Some(connection) => Rule::from_chat_connection(self.connections.get(connection)?).map(Arc::new),
            None => self.rules.get(name).cloned(),
        }
    }

    /// The person that `account` on `connection` is linked to.
    pub fn find_person(&self, connection: &str, account: &Named) -> Option<&Person> {
        let mut people = self.people.values().map(|saved| &saved.spec);
        people.find(|person| person.get_account_id(connection).is_some_and(|id| account.has_id(id)))
    }

    pub fn find_identity_provider(&self) -> Option<&Saved<Connection>> {
        self.connections.values().map(Arc::as_ref).find(|saved| saved.spec.kind == Provider::Oidc)
    }

    pub fn has_budget(&self) -> bool {
        self.settings.budget.is_some() || self.workspaces.values().any(|workspace| workspace.spec.budget.is_some())
    }

    /// The workspace that `rule` names, or else the one that the ticket's project is linked to.
    pub fn resolve_workspace(&self, rule: Option<&str>, ticket: Option<&Ticket>) -> Option<&Saved<Workspace>> {
        if let Some(name) = rule.and_then(|name| self.get_rule(name)?.spec.workspace.clone()) {
            return self.workspaces.get(&name).map(Arc::as_ref);
        }
        let ticket = ticket?;
        let project = ticket.project.as_ref()?;
        let covers_ticket = |connection: Option<&str>| match (connection, &ticket.connection) {
            (Some(name), Some(required_name)) => name == required_name,
            (Some(name), None) => self.connections.get(name).is_some_and(|saved| saved.spec.site() == ticket.site),
            (None, _) => ticket.source.is_code_host(),
        };
        // The project's names are ordered from the narrowest scope to the widest, such as from a file to its team.
        [&project.id, &project.name].into_iter().chain(&project.aliases).find_map(|name| {
            let links_project = |workspace: &&Saved<Workspace>| {
                workspace
                    .spec
                    .list_links()
                    .any(|(connection, key)| text::eq_ignore_case(key, name) && covers_ticket(connection))
            };
            self.workspaces.values().map(Arc::as_ref).find(links_project)
        })
    }

    /// The account that a connection's token belongs to, once known.
    pub fn get_identity(&self, connection: &str) -> Option<&Named> {
        self.verifications.get(connection)?.identity.as_ref()
    }

    /// Adds or replaces a resource in a configuration that is planned but not stored, so it has no real timestamps.
    pub(crate) fn insert_draft<T: Resource>(&mut self, name: &str, spec: T) {
        let saved = Saved::next_version(name, T::get_map(self).get(name).map(Arc::as_ref), spec, Time::default());
        T::get_map_mut(self).insert(name.to_owned(), Arc::new(saved));
    }
}
