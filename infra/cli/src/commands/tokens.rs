//! `beckon tokens`: creating, rotating and revoking API tokens.

use anyhow::Result;
use beckon_api_types::common::ListQuery;
use beckon_api_types::tokens::{RotateTokenRequest, Scope, TokenRequest, TokenView};
use clap::Subcommand;

use crate::api_context::ApiContext;
use crate::common_args::{Pagination, build_enum_parser, parse_name, parse_option};
use crate::output::table::Column;

const COLUMNS: &[Column<TokenView>] = &[
    Column::text("NAME", |token| token.name.clone()),
    Column::text("SCOPE", |token| token.scope.to_string()),
    Column::time("CREATED", |token| Some(token.created_at)),
    Column::time("OVERLAP END", |token| token.overlap_until),
];

#[derive(Subcommand)]
pub enum TokensCommand {
    /// List token names and scopes
    List,
    /// Create a token and print its secret
    Create {
        name: String,
        /// Permissions of the token
        #[arg(long, value_parser = build_enum_parser::<Scope>(&["admin", "viewer", "app"]))]
        scope: Scope,
    },
    /// Print a new secret for a token; an agent's token is named agent:NAME
    Rotate {
        name: String,
        /// How long the old secret stays valid, such as 1h [default: it is revoked immediately]
        #[arg(long)]
        overlap: Option<String>,
    },
    /// Revoke a token
    Revoke { name: String },
}

pub async fn run(api: &ApiContext, command: TokensCommand) -> Result<()> {
    let client = &api.client;
    match command {
        TokensCommand::List => {
            api.print_list(client.list_tokens(&ListQuery::default()), COLUMNS, Pagination::UNLIMITED).await
        }
        TokensCommand::Create { name, scope } => {
            api.send_and_print(client.create_token(&TokenRequest { name, scope }), format_secret).await
        }
        TokensCommand::Rotate { name, overlap } => {
            let request = RotateTokenRequest { overlap: parse_option("--overlap", overlap)? };
            api.send_and_print(client.rotate_token(parse_name(&name)?, &request), format_secret).await
        }
        TokensCommand::Revoke { name } => {
            api.send_and_print(client.revoke_token(parse_name(&name)?), |()| format!("Revoked {name}.")).await
        }
    }
}

pub fn format_secret(view: &TokenView) -> String {
    view.token.clone().unwrap_or_default()
}
