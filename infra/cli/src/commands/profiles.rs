//! `beckon profiles`: saved server URLs and tokens.

use anyhow::{Result, ensure};
use beckon_domain::config::resources::validate_name;
use beckon_domain::providers::normalize_base_url;
use clap::Subcommand;
use serde::Serialize;
use serde_json::json;

use crate::output::table::{Column, render_table};
use crate::output::{self, OutputFormat};
use crate::profile_store::{Profile, ProfileStore};

const COLUMNS: &[Column<ProfileSummary>] =
    &[Column::text("NAME", |profile| profile.name.clone()), Column::text("URL", |profile| profile.url.clone())];

/// A profile without its token.
#[derive(Serialize)]
struct ProfileSummary {
    name: String,
    url: String,
}

#[derive(Subcommand)]
pub enum ProfilesCommand {
    /// List profile names and URLs
    List,
    /// Save a server's URL, with a token that is read from stdin
    Add { name: String, address: String },
    /// Delete a profile
    Remove { name: String },
}

pub fn run(format: OutputFormat, command: ProfilesCommand) -> Result<()> {
    let mut store = ProfileStore::load()?;
    match command {
        ProfilesCommand::List => {
            let profiles = store.profiles.into_iter().map(|(name, profile)| ProfileSummary { name, url: profile.url });
            let summaries: Vec<_> = profiles.collect();
            format.print_result(&json!({"items": summaries}), || render_table(COLUMNS, &summaries))
        }
        ProfilesCommand::Add { name, address } => {
            validate_name("name", &name)?;
            let url = normalize_base_url("address", &address)?;
            store.profiles.insert(name.clone(), Profile { url, token: read_token()? });
            store.save()?;
            output::print_line(&format!("Saved. Use it with --profile {name}."))
        }
        ProfilesCommand::Remove { name } => {
            store.remove(&name)?;
            store.save()?;
            output::print_line(&format!("Removed {name}."))
        }
    }
}

fn read_token() -> Result<String> {
    output::print_progress("Paste the server's token");
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    ensure!(!line.trim().is_empty(), "expected the token on stdin");
    Ok(line.trim().to_owned())
}
