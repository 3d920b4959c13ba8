//! Configuration lints for `beckon doctor`: settings and resources that keep work from starting or being reported.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::Config;
use crate::config::defaults::{ADDRESS_REVIEW_WORKFLOW, FIX_CHECKS_WORKFLOW, RESOLVE_CONFLICTS_WORKFLOW};
use crate::config::resources::{
    ActionKind, AllowedRequesters, Person, ReportTarget, Reporting, RequestPermissions, Rule, Saved, Workspace,
};
use crate::providers::{EventKind, Source, TriggerField};
use crate::request::AllowedActionSummary;
use crate::ticket::{Field, Ticket};
use crate::trigger::Trigger;
use crate::util::config_values::{AnyOf, Inputs};
use crate::util::text::eq_ignore_case;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// Something cannot work.
    Problem,
    /// It may be intended.
    Note,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnostic {
    pub level: Severity,
    /// The resource's path under `/v1`.
    pub about: String,
    /// The cause and the fix.
    pub message: String,
}

/// The diagnostics that have been found so far.
#[derive(Default)]
pub struct ConfigLinter(pub Vec<Diagnostic>);

impl ConfigLinter {
    pub fn add_diagnostic(&mut self, level: Severity, path: &str, message: impl Into<String>) {
        self.0.push(Diagnostic { level, about: path.to_owned(), message: message.into() });
    }

    fn add_problem(&mut self, path: &str, message: impl Into<String>) {
        self.add_diagnostic(Severity::Problem, path, message);
    }

    fn add_note(&mut self, path: &str, message: impl Into<String>) {
        self.add_diagnostic(Severity::Note, path, message);
    }

    pub fn lint_config(config: &Config) -> Self {
        let mut linter = Self::default();
        if config.settings.paused {
            linter.add_problem("settings", "The account is paused, so events are held. Set `paused` to false.");
        }
        if config.rules.is_empty() {
            linter.add_note("rules", "There are no rules. `beckon blueprints list` has some to start from.");
        }
        for rule in config.rules.values() {
            linter.lint_rule(config, rule);
        }
        for connection in config.connections.values() {
            if let Some(rule) = Rule::from_chat_connection(connection) {
                linter.lint_request_permissions(config, &format!("connections/{}", connection.name), &rule.spec);
            }
        }
        linter.lint_workspaces(config);
        linter.lint_follow_up_workflows(config);
        for person in config.people.values() {
            linter.lint_person(config, person);
        }
        linter.lint_reporting("settings", &config.settings.reporting);
        linter
    }

    fn lint_workspaces(&mut self, config: &Config) {
        let accepts_requests = config.rules.values().any(|rule| rule.spec.action.kind == ActionKind::Decide);
        for workspace in config.workspaces.values() {
            let path = format!("workspaces/{}", workspace.name);
            let is_open_to_anyone = workspace.spec.requests.who == Some(AllowedRequesters::Anyone);
            if accepts_requests && !is_open_to_anyone && config.people.is_empty() {
                self.add_problem(&path, "Only listed people may ask for work, and there are none. Add `people`.");
            }
            self.lint_reporting(&path, &workspace.spec.reporting);
            self.lint_repository_components(config, &path, &workspace.spec);
        }
    }

    fn lint_repository_components(&mut self, config: &Config, path: &str, workspace: &Workspace) {
        let connections = workspace.projects.iter().filter_map(|project| config.connections.get(&project.connection));
        let sources: Vec<_> = connections.filter_map(|saved| saved.spec.kind.source()).collect();
        let uses_components = workspace.repositories.iter().any(|repository| !repository.components.is_empty());
        if uses_components
            && !sources.is_empty()
            && !sources.iter().any(|source| supports_filter(*source, TriggerField::Component))
        {
            self.add_note(path, "Its projects have no components, so `components` selects nothing. Use `labels`.");
        }
    }

    /// An account's own workflow can have the name of a follow-up, and is used as that unless it requires an input.
    fn lint_follow_up_workflows(&mut self, config: &Config) {
        for name in [FIX_CHECKS_WORKFLOW, ADDRESS_REVIEW_WORKFLOW, RESOLVE_CONFLICTS_WORKFLOW] {
            if let Some(saved) = config.workflows.get(name)
                && let Err(error) = saved.spec.resolve_inputs(&Inputs::new(), Some(&Ticket::default()))
            {
                let message = format!("Follow-ups on pull requests use the built-in workflow instead ({error}).");
                self.add_note(&format!("workflows/{name}"), message);
            }
        }
    }

    fn lint_person(&mut self, config: &Config, person: &Saved<Person>) {
        let path = format!("people/{}", person.name);
        let overlaps_a_workspace = |personal: &RequestPermissions| {
            config.workspaces.values().map(|workspace| &workspace.spec.requests).any(|allowed| {
                personal.workflows.iter().any(|name| allowed.workflows.contains(name))
                    || personal.playbooks.iter().any(|name| allowed.playbooks.contains(name))
            })
        };
        if person.spec.paused {
            self.add_note(&path, "They are paused, so their requests are refused.");
        } else if !person.spec.requests.as_ref().is_none_or(overlaps_a_workspace) {
            self.add_note(&path, "Their `requests` share nothing with any workspace's.");
        }
    }

    fn lint_reporting(&mut self, path: &str, reporting: &Reporting) {
        if reporting.list_targets().any(|target| *target == ReportTarget::Nowhere) {
            self.add_note(path, "Its `reporting` sends some replies nowhere.");
        }
    }

    pub fn lint_rule(&mut self, config: &Config, Saved { name, spec: rule, .. }: &Saved<Rule>) {
        let path = &format!("rules/{name}");
        if !rule.enabled {
            return self.add_note(path, "It is disabled.");
        }
        if rule.shadow {
            self.add_note(path, "It is in shadow mode: it logs, and starts nothing.");
        }
        if let Some(pause) = config.get_rule_pause(name) {
            self.add_problem(path, format!("It is paused. {}", pause.reason));
        }
        for trigger in &rule.triggers {
            self.lint_trigger(config, path, trigger);
            self.lint_condition_fields(path, trigger);
            self.lint_redundant_checks_trigger(config, path, trigger);
            if rule.workspace.is_none() && rule.action.kind != ActionKind::Decide {
                self.lint_unlinked_projects(config, path, rule, trigger);
            }
        }
        self.lint_agent_roles(config, path, rule);
        self.lint_reporting(path, &rule.reporting);
        self.lint_request_permissions(config, path, rule);
    }

    fn lint_trigger(&mut self, config: &Config, path: &str, trigger: &Trigger) {
        let source = trigger.source;
        let is_connected = config.connections.values().any(|saved| saved.spec.kind.source() == Some(source));
        if !is_connected && source.capabilities().receives_without_connection {
            self.add_note(path, format!("No {source} connection exists, so only a stack's buses can reach it."));
        } else if !is_connected && (source.has_tickets() || source.is_endpoint()) {
            self.add_problem(path, format!("No {source} connection exists, so it gets no events. Add one."));
        }
        let listens_to_comments =
            trigger.listens_to(EventKind::CommentAdded) || trigger.listens_to(EventKind::ReviewSubmitted);
        if trigger.requires_mention() && !listens_to_comments {
            self.add_problem(path, "It has `mention`, but `events` lacks comment_added.");
        }
    }

    fn lint_condition_fields(&mut self, path: &str, trigger: &Trigger) {
        let source = trigger.source;
        let Some(condition) = trigger.get_condition().filter(|_| source.has_tickets()) else { return };
        for (field, filter) in [(Field::Priority, TriggerField::Priority), (Field::Components, TriggerField::Component)]
        {
            if condition.may_read_ticket_field(field) && !supports_filter(source, filter) {
                self.add_note(path, format!("Its `when` reads `ticket.{field}`, which is always empty on {source}."));
            }
        }
    }

    /// A trigger on the failed checks of only Beckon's branches duplicates the `fix-checks` follow-up.
    fn lint_redundant_checks_trigger(&mut self, config: &Config, path: &str, trigger: &Trigger) {
        let matches_only_own_branches = trigger
            .get_values(TriggerField::Branch)
            .is_some_and(|patterns| patterns.values().all(|pattern| pattern.starts_with("beckon/")));
        if matches_only_own_branches
            && trigger.listens_to(EventKind::ChecksFailed)
            && config.workspaces.values().all(|saved| saved.spec.pull_requests.fixes_checks())
        {
            self.add_note(path, "Beckon fixes the failed checks of its own pull requests without a rule.");
        }
    }

    fn lint_unlinked_projects(&mut self, config: &Config, path: &str, rule: &Rule, trigger: &Trigger) {
        for project in trigger.get_project_filter().into_iter().flat_map(AnyOf::values) {
            let mut links = config.workspaces.values().flat_map(|saved| saved.spec.list_links());
            if links.any(|(_, key)| eq_ignore_case(key, project)) {
                continue;
            }
            if rule.action.requires_workspace(trigger.source) {
                self.add_problem(path, format!("{project} is in no workspace, so its events are skipped."));
            } else {
                self.add_note(path, format!("{project} is in no workspace, so jobs use the runner's own repository."));
            }
        }
    }

    fn lint_agent_roles(&mut self, config: &Config, path: &str, rule: &Rule) {
        let playbook = rule.action.playbook.as_ref().and_then(|name| config.playbooks.get(name));
        let steps = playbook.into_iter().flat_map(|playbook| &playbook.spec.steps);
        let workflow_names = rule.action.workflow.iter().chain(steps.filter_map(|step| step.workflow.as_ref()));
        let workflows = workflow_names.filter_map(|name| config.workflows.get(name));
        let mut roles: Vec<_> = workflows.map(|workflow| workflow.spec.role.as_deref()).collect();
        roles.dedup();
        for role in roles {
            if !config.agents.values().any(|agent| agent.spec.accepts_role(role)) {
                let cause = role.map_or("There is no agent".to_owned(), |role| format!("No agent has the role {role}"));
                self.add_problem(path, format!("{cause}, so its jobs would wait."));
            }
        }
    }

    fn lint_request_permissions(&mut self, config: &Config, path: &str, rule: &Rule) {
        for warning in AllowedActionSummary::from_rule(config, rule).into_iter().flat_map(|summary| summary.warnings) {
            self.add_note(path, warning);
        }
    }
}

fn supports_filter(source: Source, field: TriggerField) -> bool {
    source.spec().trigger_fields.contains(&field)
}
