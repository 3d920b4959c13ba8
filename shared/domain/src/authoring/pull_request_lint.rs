//! The lint for `beckon doctor` that finds rules whose playbook could not open a pull request.

use std::collections::BTreeSet;

use super::lint::{ConfigLinter, Severity};
use crate::config::Config;
use crate::config::resources::{ActionKind, PermissionMode, RepositoryLink, Rule, Saved, Workspace};
use crate::providers::Connection;
use crate::trigger::Trigger;
use crate::util::config_values::AnyOf;
use crate::util::text::eq_ignore_case;

impl ConfigLinter {
    pub fn lint_pull_request_access(&mut self, config: &Config) {
        for rule in config.rules.values().filter(|rule| rule.spec.enabled && can_change_code(config, &rule.spec)) {
            let triggers = rule.spec.triggers.iter();
            let causes: BTreeSet<_> = triggers.flat_map(|trigger| list_causes(config, &rule.spec, trigger)).collect();
            for cause in causes {
                let message = format!("Its playbook could not open a pull request: {cause}.");
                self.add_diagnostic(Severity::Problem, &format!("rules/{}", rule.name), message);
            }
        }
    }
}

/// Whether `rule` starts a playbook with a step that is not `read_only`. One that `routing` selects is assumed to.
fn can_change_code(config: &Config, rule: &Rule) -> bool {
    let playbook = rule.action.playbook.as_ref().and_then(|name| config.playbooks.get(name));
    rule.action.kind == ActionKind::Playbook
        && playbook.is_none_or(|playbook| {
            let steps = playbook.spec.steps.iter();
            let mut workflows = steps.filter_map(|step| config.workflows.get(step.workflow.as_ref()?));
            workflows.any(|workflow| workflow.spec.session.permission_mode != Some(PermissionMode::ReadOnly))
        })
}

/// Each cause, with its fix, for which a run that `trigger` starts could not open a pull request.
fn list_causes(config: &Config, rule: &Rule, trigger: &Trigger) -> Vec<String> {
    if trigger.source.is_code_host() {
        // The ticket's repository needs no workspace.
        let connections = config.connections.values().filter(|saved| is_trigger_connection(trigger, saved));
        return connections.filter_map(|saved| describe_missing_token(saved)).collect();
    }
    if let Some(workspace) = rule.workspace.as_ref().and_then(|name| config.workspaces.get(name)) {
        return list_workspace_causes(config, workspace);
    }
    let projects = Vec::from_iter(trigger.get_project_filter().into_iter().flat_map(AnyOf::values).map(Some));
    let mut causes = Vec::new();
    for project in if projects.is_empty() { vec![None] } else { projects } {
        let workspaces = list_linked_workspaces(config, trigger, project);
        // Where a workspace is required, `lint_rule` reports an unlinked project.
        if workspaces.is_empty() && !(project.is_some() && rule.action.requires_workspace(trigger.source)) {
            let subject = project.map_or("its tickets are".to_owned(), |key| format!("{key} is"));
            causes.push(format!(
                "{subject} in no workspace. Add a workspace with `projects` and `repositories`, or set the rule's \
                 `workspace`"
            ));
        }
        causes.extend(workspaces.into_iter().flat_map(|workspace| list_workspace_causes(config, workspace)));
    }
    causes
}

fn is_trigger_connection(trigger: &Trigger, saved: &Saved<Connection>) -> bool {
    saved.spec.kind.source() == Some(trigger.source) && trigger.get_connection().is_none_or(|name| name == saved.name)
}

/// The workspaces that link `project`, or with `None` any project, on a site that `trigger` gets tickets from.
fn list_linked_workspaces<'a>(
    config: &'a Config,
    trigger: &Trigger,
    project: Option<&str>,
) -> Vec<&'a Saved<Workspace>> {
    let connections = config.connections.values().filter(|saved| is_trigger_connection(trigger, saved));
    let sites = Vec::from_iter(connections.map(|saved| saved.spec.site()));
    // An event such as a completed job can have a ticket from any site.
    let is_on_site = |connection: &String| {
        sites.is_empty() || config.connections.get(connection).is_some_and(|saved| sites.contains(&saved.spec.site()))
    };
    let is_linked = |workspace: &&Saved<Workspace>| {
        workspace.spec.projects.iter().any(|link| {
            is_on_site(&link.connection) && project.is_none_or(|key| eq_ignore_case(link.key.0.trim(), key))
        })
    };
    config.workspaces.values().map(AsRef::as_ref).filter(is_linked).collect()
}

fn list_workspace_causes(config: &Config, workspace: &Saved<Workspace>) -> Vec<String> {
    if workspace.spec.repositories.is_empty() {
        return vec![format!("workspace `{}` has no repository. Add one to its `repositories`", workspace.name)];
    }
    workspace.spec.repositories.iter().filter_map(|link| describe_unreachable_repository(config, link)).collect()
}

fn describe_unreachable_repository(config: &Config, link: &RepositoryLink) -> Option<String> {
    match config.find_code_host(link.connection.as_ref()) {
        Some(saved) => describe_missing_token(saved),
        None => {
            let name_clause = link.connection.as_ref().map(|name| format!(" named `{name}`")).unwrap_or_default();
            Some(format!(
                "{} has no code host connection. Add a `github` or `gitlab` connection{name_clause}",
                link.name
            ))
        }
    }
}

fn describe_missing_token(saved: &Saved<Connection>) -> Option<String> {
    saved.spec.token.is_none().then(|| format!("connection `{}` has no credentials. Give it a `token`", saved.name))
}
