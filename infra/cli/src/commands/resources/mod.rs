//! The subcommands that every kind of resource has: list, show, put, delete, revisions, rollback and adopt.

mod columns;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use beckon_api_types::common::ListQuery;
use beckon_api_types::resources::{RevisionView, RollbackRequest};
use beckon_domain::config::pause::Pause;
use beckon_domain::config::resources::ResourceKind;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::api_context::{ApiContext, MAX_PAGE_SIZE};
use crate::common_args::{Pagination, parse_name};
use crate::config_files::apply::format_saved_resource;
use crate::config_files::env_references::resolve_all_references;
use crate::config_files::reader::read_yaml_file;
use crate::output::cells::format_optional;

#[derive(Subcommand)]
pub enum ResourceCommand {
    /// List all resources of this kind, or those that contain all of these words
    List { words: Vec<String> },
    /// Show a resource
    Show { name: String },
    /// Create or replace a resource from a YAML or JSON file
    Put {
        name: String,
        /// Path, or - for stdin
        file: PathBuf,
    },
    /// Delete a resource that no other resource references
    Delete { name: String },
    /// List a resource's versions with their authors and changes, newest first
    Revisions {
        name: String,
        #[command(flatten)]
        pagination: Pagination,
    },
    /// Save an earlier version as a new version
    Rollback { name: String, version: u64 },
    /// Take ownership of a resource that an application manages
    Adopt { name: String },
}

pub async fn run(api: &ApiContext, kind: ResourceKind, command: ResourceCommand) -> Result<()> {
    let client = &api.client;
    match command {
        ResourceCommand::List { words } => list_resources(api, kind, Pagination::from_words(words)).await,
        ResourceCommand::Show { name } => api.print_details(client.get_resource(kind, parse_name(&name)?)).await,
        ResourceCommand::Put { name, file } => {
            let body = read_resource_body(kind, &file)?;
            let call = client.save_resource(kind, parse_name(&name)?, &body);
            api.send_and_print(call, |saved| format_saved_resource(kind, saved)).await
        }
        ResourceCommand::Delete { name } => {
            api.send_and_print(client.delete_resource(kind, parse_name(&name)?), |()| format!("Deleted {name}.")).await
        }
        ResourceCommand::Revisions { name, pagination } => {
            let limit = Some(MAX_PAGE_SIZE.min(pagination.limit as usize));
            let query = ListQuery { limit, cursor: pagination.cursor, ..ListQuery::default() };
            let call = client.list_revisions(kind, parse_name(&name)?, &query);
            api.send_and_print(call, |page| page.items.iter().map(format_revision).collect()).await
        }
        ResourceCommand::Rollback { name, version } => {
            let call = client.roll_back_resource(kind, parse_name(&name)?, &RollbackRequest { version });
            api.send_and_print(call, |saved| format_saved_resource(kind, saved)).await
        }
        ResourceCommand::Adopt { name } => {
            let call = client.adopt_resource(kind, parse_name(&name)?);
            api.send_and_print(call, |_| format!("Admins now manage {name}.")).await
        }
    }
}

async fn list_resources(api: &ApiContext, kind: ResourceKind, pagination: Pagination) -> Result<()> {
    let client = &api.client;
    let query = &ListQuery::default();
    match kind {
        ResourceKind::Connections => {
            api.print_list(client.list_connections(query), columns::CONNECTIONS, pagination).await
        }
        ResourceKind::Agents => api.print_list(client.list_agents(query), columns::AGENTS, pagination).await,
        ResourceKind::Workflows => api.print_list(client.list_workflows(query), columns::WORKFLOWS, pagination).await,
        ResourceKind::Playbooks => api.print_list(client.list_playbooks(query), columns::PLAYBOOKS, pagination).await,
        ResourceKind::Workspaces => {
            api.print_list(client.list_workspaces(query), columns::WORKSPACES, pagination).await
        }
        ResourceKind::People => api.print_list(client.list_people(query), columns::PEOPLE, pagination).await,
        ResourceKind::Rules => api.print_list(client.list_rules(query), columns::RULES, pagination).await,
    }
}

/// An empty file is an empty object. A connection's `${env:NAME}` references are resolved.
fn read_resource_body(kind: ResourceKind, path: &Path) -> Result<Value> {
    let mut body = match read_yaml_file(path)? {
        Value::Null => json!({}),
        body @ Value::Object(_) => body,
        _ => bail!("{} must be a set of fields, such as `title: …`", path.display()),
    };
    if kind == ResourceKind::Connections {
        resolve_all_references(&mut body)?;
    }
    Ok(body)
}

fn format_revision(revision: &RevisionView) -> String {
    let mut text = format!("Version {} by {} at {}", revision.version, revision.author, revision.at);
    if let Some(version) = revision.restores {
        text += &format!(", a rollback to version {version}");
    }
    for change in &revision.diff {
        text += &format!("\n  {}: {} → {}", change.field, change.before, change.after);
    }
    text + "\n"
}

pub fn format_pause_reason(pause: Option<&Pause>) -> String {
    format_optional(pause.map(|pause| &pause.reason))
}

/// `kind` is rules or connections.
pub fn format_resumed(kind: ResourceKind, name: &str) -> String {
    format!("Resumed {name}. `beckon held list --{} {name}` shows its held events.", kind.singular_name())
}
