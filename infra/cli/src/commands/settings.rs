//! `beckon settings`: account-wide settings.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Map, Value};

use crate::api_context::ApiContext;
use crate::common_args::parse_assignment;

#[derive(Subcommand)]
pub enum SettingsCommand {
    /// Show all settings
    Show,
    /// Change settings, as in `paused=true daily_cap=null`
    Set {
        /// A value is parsed as JSON if possible, and is otherwise a string
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = parse_assignment)]
        values: Vec<(String, String)>,
    },
}

pub async fn run(api: &ApiContext, command: SettingsCommand) -> Result<()> {
    match command {
        SettingsCommand::Show => api.print_yaml(api.client.get_settings()).await,
        SettingsCommand::Set { values } => {
            let mut patch = Map::new();
            for (name, text) in values {
                patch.insert(name, serde_json::from_str(&text).unwrap_or(Value::String(text)));
            }
            api.print_yaml(api.client.patch_settings(&patch)).await
        }
    }
}
