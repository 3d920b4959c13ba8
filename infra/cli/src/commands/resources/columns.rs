//! The columns of `beckon <kind> list` for each kind of resource.

use beckon_api_types::connections::ConnectionView;
use beckon_api_types::resources::ResourceView;
use beckon_api_types::rules::RuleView;
use beckon_domain::config::resources::{Agent, Person, Playbook, Workflow, Workspace};

use crate::output::cells::{format_cost, format_flag, format_optional, join_values, select_first_non_empty};
use crate::output::table::Column;

type Columns<T> = &'static [Column<ResourceView<T>>];

pub const CONNECTIONS: Columns<ConnectionView> = &[
    Column::text("NAME", |connection| connection.name.clone()),
    Column::text("KIND", |connection| connection.spec.body.kind.to_string()),
    Column::text("HEALTH", |connection| connection.spec.status.health.to_string()),
    Column::time("LAST EVENT", |connection| connection.spec.status.last_event.as_ref().map(|event| event.at)),
    Column::text("ACCOUNT", |connection| {
        format_optional(connection.spec.status.identity.as_ref().map(|identity| &identity.name))
    }),
    Column::text("WEBHOOK", |connection| format_optional(connection.spec.status.webhook_path.as_ref())),
    Column::text("LAST PROBLEM", |connection| {
        let status = &connection.spec.status;
        select_first_non_empty([
            status.paused.as_ref().map(|pause| pause.reason.as_str()),
            status.error.as_deref(),
            status.last_rejection.as_ref().map(|rejection| rejection.reason.as_str()),
        ])
    }),
];

pub const AGENTS: Columns<Agent> = &[
    Column::text("NAME", |agent| agent.name.clone()),
    Column::text("TITLE", |agent| format_optional(agent.spec.title.as_ref())),
    Column::text("ROLES", |agent| join_values(&agent.spec.roles)),
];

pub const WORKFLOWS: Columns<Workflow> = &[
    Column::text("NAME", |workflow| workflow.name.clone()),
    Column::text("TITLE", |workflow| format_optional(workflow.spec.title.as_ref())),
    Column::text("ROLE", |workflow| format_optional(workflow.spec.role.as_ref())),
    Column::text("INPUTS", |workflow| join_values(workflow.spec.inputs.iter().map(|input| &input.name))),
    Column::search_only(|workflow| format_optional(workflow.spec.description.as_ref())),
];

pub const PLAYBOOKS: Columns<Playbook> = &[
    Column::text("NAME", |playbook| playbook.name.clone()),
    Column::text("TITLE", |playbook| format_optional(playbook.spec.title.as_ref())),
    Column::text("STEPS", |playbook| join_values(playbook.spec.steps.iter().filter_map(|step| step.workflow.as_ref()))),
    Column::search_only(|playbook| format_optional(playbook.spec.description.as_ref())),
];

pub const WORKSPACES: Columns<Workspace> = &[
    Column::text("NAME", |workspace| workspace.name.clone()),
    Column::text("PROJECTS", |workspace| join_values(workspace.spec.projects.iter().map(|project| &project.key.0))),
    Column::text("REPOSITORIES", |workspace| {
        join_values(workspace.spec.repositories.iter().map(|repository| &repository.name))
    }),
    Column::text("MAX RUNS", |workspace| format_optional(workspace.spec.max_runs)),
    Column::search_only(|workspace| format_optional(workspace.spec.title.as_ref())),
];

pub const PEOPLE: Columns<Person> = &[
    Column::text("NAME", |person| person.name.clone()),
    Column::text("TITLE", |person| format_optional(person.spec.title.as_ref())),
    Column::text("PAUSED", |person| format_flag(person.spec.paused)),
];

pub const RULES: Columns<RuleView> = &[
    Column::text("NAME", |view| view.name.clone()),
    Column::text("ENABLED", |view| view.spec.rule.enabled.to_string()),
    Column::text("SHADOW", |view| format_flag(view.spec.rule.shadow)),
    Column::text("PAUSED", |view| format_optional(view.spec.status.paused.as_ref().map(|pause| pause.cause))),
    Column::text("SOURCE", |view| join_values(view.spec.rule.triggers.iter().map(|trigger| trigger.source))),
    Column::text("ACTION", |view| {
        let action = &view.spec.rule.action;
        select_first_non_empty([action.workflow.as_deref(), action.playbook.as_deref(), Some(action.kind.as_str())])
    }),
    Column::time("NEXT RUN", |view| view.spec.status.next_run),
    Column::text("LAST STATUS", |view| format_optional(view.spec.status.last.as_ref().map(|last| last.state))),
    Column::text("STARTED", |view| view.spec.status.counts.started.to_string()),
    Column::text("USD THIS MONTH", |view| format_cost(view.spec.status.cost.this_month)),
    Column::text("MANAGED BY", |view| format_optional(view.managed_by.as_ref())),
    Column::search_only(|view| format_optional(view.spec.rule.title.as_ref())),
];
