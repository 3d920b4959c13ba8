//! The actions that a user may start in a workspace.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::Config;
use crate::config::resources::{ActionKind, AllowedRequesters, RequestPermissions, Rule, Workspace};
use crate::event::Membership;
use crate::ticket::{self, Named};
use crate::trigger::Trigger;
use crate::util::string_enum::impl_string_enum;
use crate::util::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DenialReason {
    /// The workspace has no actions in its `requests`, or there is no workspace.
    NoList,
    /// The user may start none of the workspace's actions.
    NotListed,
    /// The account belongs to no `people` resource, and the workspace requires one.
    NotLinked,
}

impl_string_enum!(DenialReason);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AllowedAction {
    #[serde(default)]
    pub kind: ActionKind,
    pub name: String,
    pub title: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub inputs: Vec<AllowedActionInput>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AllowedActionInput {
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub required: bool,
}

impl AllowedAction {
    /// The input that a playbook needs when the request was not made on a ticket.
    pub const TICKET_INPUT: &str = "ticket";

    pub fn id(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    /// Whether `text` is the action's title, name or id, ignoring case, spacing and punctuation.
    pub fn matches_name(&self, text: &str) -> bool {
        matches_any_name(text, &[&self.title, &self.name, &self.id()])
    }

    fn new(kind: ActionKind, name: &str, title: Option<&str>, description: Option<&str>) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            title: text::to_single_line(title.unwrap_or(name), 200),
            description: text::to_single_line(description.unwrap_or_default(), 500),
            inputs: Vec::new(),
        }
    }
}

/// Whether `text` is one of `names`, ignoring case, spacing and punctuation.
pub(super) fn matches_any_name(text: &str, names: &[&str]) -> bool {
    let normalize = |text: &str| text::fold_case(text).replace(|c: char| !c.is_alphanumeric(), "");
    let normalized = normalize(text);
    !normalized.is_empty() && names.iter().any(|name| normalize(name) == normalized)
}

/// Where a request was made, which determines the inputs that the user has to give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestLocation {
    /// On a ticket, which supplies the ticket inputs.
    Ticket,
    /// In a chat, where there is no ticket.
    Chat,
}

/// The account that makes a request.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub connection: &'a str,
    pub account: &'a Named,
    pub membership: Membership,
}

/// The playbooks and workflows that `permissions` names and that exist.
pub fn list_actions(
    config: &Config,
    permissions: &RequestPermissions,
    location: RequestLocation,
) -> Vec<AllowedAction> {
    let has_ticket = location == RequestLocation::Ticket;
    let mut actions = Vec::new();
    for name in &permissions.playbooks {
        let Some(playbook) = config.playbooks.get(name).map(|saved| &saved.spec) else { continue };
        let mut action =
            AllowedAction::new(ActionKind::Playbook, name, playbook.title.as_deref(), playbook.description.as_deref());
        if !has_ticket {
            action.inputs.push(AllowedActionInput {
                name: AllowedAction::TICKET_INPUT.into(),
                description: "A ticket's key or URL".into(),
                required: true,
            });
        }
        actions.push(action);
    }
    for name in &permissions.workflows {
        let Some(workflow) = config.workflows.get(name).map(|saved| &saved.spec) else { continue };
        let mut action =
            AllowedAction::new(ActionKind::Workflow, name, workflow.title.as_deref(), workflow.description.as_deref());
        for input in workflow.inputs.iter().filter(|input| !(has_ticket && ticket::INPUT_NAMES.contains(&&*input.name)))
        {
            action.inputs.push(AllowedActionInput {
                name: input.name.clone(),
                description: input.description.clone().unwrap_or_default(),
                required: input.default.is_none(),
            });
        }
        actions.push(action);
    }
    actions
}

/// The workspace's actions, restricted by the `requests` of the requester's `people` resource. It is never empty.
pub fn list_allowed_actions(
    config: &Config,
    workspace: Option<&Workspace>,
    requester: Requester<'_>,
    location: RequestLocation,
) -> Result<Vec<AllowedAction>, DenialReason> {
    let permissions = &workspace.ok_or(DenialReason::NoList)?.requests;
    let mut actions = list_actions(config, permissions, location);
    if actions.is_empty() {
        return Err(DenialReason::NoList);
    }
    match config.find_person(requester.connection, requester.account) {
        Some(person) if person.paused => actions.clear(),
        Some(person) => {
            if let Some(personal_permissions) = &person.requests {
                let personal_actions = list_actions(config, personal_permissions, location);
                actions.retain(|action| personal_actions.contains(action));
            }
        }
        None if permissions.who != Some(AllowedRequesters::Anyone) => return Err(DenialReason::NotLinked),
        None if requester.membership != Membership::Member => actions.clear(),
        None => {}
    }
    if actions.is_empty() { Err(DenialReason::NotListed) } else { Ok(actions) }
}

/// The actions that a rule with `action.kind: decide` may start.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AllowedActionSummary {
    /// The ids of the allowed actions, by workspace.
    pub may_start: BTreeMap<String, Vec<String>>,
    pub warnings: Vec<String>,
}

impl AllowedActionSummary {
    /// `None` unless `rule` has `action.kind: decide`.
    pub fn from_rule(config: &Config, rule: &Rule) -> Option<Self> {
        if rule.action.kind != ActionKind::Decide {
            return None;
        }
        let project_keys = list_project_keys(rule);
        let mut may_start = BTreeMap::<String, Vec<String>>::new();
        for saved in config.workspaces.values() {
            let is_reachable = match (&rule.workspace, &project_keys) {
                (Some(name), _) => saved.name == *name,
                (None, Some(keys)) => keys.iter().any(|key| has_project(&saved.spec, key)),
                (None, None) => saved.spec.list_links().next().is_some(),
            };
            if is_reachable {
                let actions = list_actions(config, &saved.spec.requests, RequestLocation::Ticket);
                may_start.insert(saved.name.clone(), actions.iter().map(AllowedAction::id).collect());
            }
        }
        let mut warnings = Vec::new();
        for (name, _) in may_start.iter().filter(|(_, action_ids)| action_ids.is_empty()) {
            warnings.push(format!("Workspace {name} has an empty request list."));
        }
        for key in project_keys.iter().flatten().filter(|_| rule.workspace.is_none()) {
            if !config.workspaces.values().any(|saved| has_project(&saved.spec, key)) {
                warnings.push(format!("Project {key} has no workspace."));
            }
        }
        if project_keys.is_none() && may_start.is_empty() {
            warnings.push("No project has a workspace.".to_owned());
        }
        if config.settings.provider.is_none() {
            warnings.push("No model is chosen, so most requests get a menu.".to_owned());
        }
        Some(Self { may_start, warnings })
    }
}

/// The projects that the triggers of `rule` are limited to, or `None` if one of them matches any project.
fn list_project_keys(rule: &Rule) -> Option<Vec<&str>> {
    let filters = rule.triggers.iter().map(Trigger::get_project_filter).collect::<Option<Vec<_>>>()?;
    Some(filters.into_iter().flat_map(|filter| &filter.0).map(|key| key.0.as_str()).collect())
}

fn has_project(workspace: &Workspace, key: &str) -> bool {
    workspace.list_links().any(|(_, linked_key)| text::eq_ignore_case(linked_key, key))
}
