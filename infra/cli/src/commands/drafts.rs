//! `beckon draft` and `beckon blueprints`: generate a rule, and save it after confirmation.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use beckon_api_types::authoring::{BriefRequest, RuleDraft};
use beckon_api_types::client::{Call, TypedAndJson};
use beckon_domain::authoring::blueprints::{Blueprint, BlueprintParams};
use clap::{Args, Subcommand};

use super::simulate::format_simulation;
use crate::api_context::ApiContext;
use crate::common_args::{Pagination, parse_name, parse_option};
use crate::config_files::apply::apply_generated_file;
use crate::output;
use crate::output::cells::{format_json, join_values};
use crate::output::table::Column;

pub const DRAFT_TIMEOUT: Duration = Duration::from_secs(120);

const BLUEPRINT_COLUMNS: &[Column<Blueprint>] = &[
    Column::text("NAME", |blueprint| blueprint.name.clone()),
    Column::text("CATEGORY", |blueprint| blueprint.category.clone()),
    Column::text("SOURCE", |blueprint| {
        join_values(blueprint.triggers.iter().map(|trigger| format_json(&trigger["source"])))
    }),
    Column::wide_text("DESCRIPTION", |blueprint| blueprint.about.clone()),
    Column::search_only(|blueprint| blueprint.title.clone()),
];

#[derive(Subcommand)]
pub enum DraftsCommand {
    /// Generate a rule from a one-sentence description, with the account's model
    Draft {
        brief: String,
        #[command(flatten)]
        save_options: SaveOptions,
    },
    /// Create rules from built-in templates
    #[command(subcommand)]
    Blueprints(BlueprintsCommand),
}

#[derive(Subcommand)]
pub enum BlueprintsCommand {
    /// List all blueprints, or those that contain all of these words
    List { words: Vec<String> },
    /// Print a blueprint as a draft rule for this account, and offer to save it
    #[command(visible_alias = "show")]
    Use {
        blueprint: String,
        /// Name of the rule [default: the blueprint's name]
        #[arg(long)]
        name: Option<String>,
        /// Workspace of the rule
        #[arg(long)]
        workspace: Option<String>,
        /// IANA time zone of a schedule [default: UTC]
        #[arg(long)]
        timezone: Option<String>,
        /// Tracker or code host to use instead of the blueprint's
        #[arg(long)]
        source: Option<String>,
        /// Restrict the rule to this project, team, board or repository
        #[arg(long)]
        project: Option<String>,
        #[command(flatten)]
        save_options: SaveOptions,
    },
}

#[derive(Args)]
pub struct SaveOptions {
    /// Save the rule without confirmation
    #[arg(long, short)]
    yes: bool,
    /// Put the rule in shadow mode, in which it only logs what it would do
    #[arg(long)]
    shadow: bool,
}

pub async fn run(api: &ApiContext, command: DraftsCommand) -> Result<()> {
    let client = &api.client;
    match command {
        DraftsCommand::Draft { brief, save_options } => {
            output::print_progress("Waiting for the model");
            let call = client.draft_from_brief(&BriefRequest { brief }).with_timeout(DRAFT_TIMEOUT);
            preview_and_save(api, call, save_options).await
        }
        DraftsCommand::Blueprints(BlueprintsCommand::List { words }) => {
            api.print_list(client.list_blueprints(), BLUEPRINT_COLUMNS, Pagination::from_words(words)).await
        }
        DraftsCommand::Blueprints(BlueprintsCommand::Use {
            blueprint,
            name,
            workspace,
            timezone,
            source,
            project,
            save_options,
        }) => {
            let params =
                BlueprintParams { name, workspace, timezone, source: parse_option("--source", source)?, project };
            preview_and_save(api, client.draft_from_blueprint(parse_name(&blueprint)?, &params), save_options).await
        }
    }
}

/// Only the configuration file goes to stdout, so that it can be redirected, edited and applied.
async fn preview_and_save(api: &ApiContext, call: Call<'_, RuleDraft>, options: SaveOptions) -> Result<()> {
    let TypedAndJson { typed: mut draft, mut json } = call.send_typed_and_json().await?;
    if options.shadow {
        draft.file["rules"][&draft.rule]["shadow"] = true.into();
        json["file"] = draft.file.clone();
    }
    if api.format.is_json() {
        output::print_json(&json)?;
    } else {
        print_preview(&draft)?;
    }
    let is_interactive = !api.format.is_json() && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if options.yes || (is_interactive && confirm_save()?) {
        output::print_to_stderr(&apply_generated_file(&api.client, &draft.file).await?);
    } else {
        output::print_to_stderr("Nothing was saved. Add --yes, or pass the file above to `beckon apply`.");
    }
    Ok(())
}

fn print_preview(draft: &RuleDraft) -> Result<()> {
    output::print_line(&output::format_yaml(&draft.file))?;
    if !draft.next_runs.is_empty() {
        output::print_to_stderr(&format!("\nNext runs: {}", join_values(&draft.next_runs)));
    }
    if let Some(simulation) = &draft.simulation {
        output::print_to_stderr(&format!("\n{}", format_simulation(simulation)));
    }
    Ok(())
}

fn confirm_save() -> Result<bool> {
    eprint!("Save the rule? [y/N] ");
    let mut input = String::new();
    std::io::stdin().read_line(&mut input)?;
    Ok(matches!(input.trim().to_lowercase().as_str(), "y" | "yes"))
}
