//! `beckon agents`: agent resources and their runner tokens. The runner itself is in `runner.rs`.

use anyhow::Result;
use beckon_domain::config::resources::ResourceKind;
use clap::Subcommand;

use super::resources::{self, ResourceCommand};
use super::tokens::format_secret;
use crate::api_context::ApiContext;
use crate::common_args::parse_name;

#[derive(Subcommand)]
pub enum AgentsCommand {
    #[command(flatten)]
    Resource(ResourceCommand),
    /// Print a new token for an agent, and revoke its previous token
    Token { name: String },
}

pub async fn run(api: &ApiContext, command: AgentsCommand) -> Result<()> {
    match command {
        AgentsCommand::Resource(command) => resources::run(api, ResourceKind::Agents, command).await,
        AgentsCommand::Token { name } => {
            api.send_and_print(api.client.create_agent_token(parse_name(&name)?), format_secret).await
        }
    }
}
