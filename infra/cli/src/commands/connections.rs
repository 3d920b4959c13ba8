//! `beckon connections`: testing and pausing connections, webhooks, endpoint URLs and provider lookups.

use anyhow::{Result, bail};
use beckon_api_types::client::Call;
use beckon_api_types::connections::{EndpointUrl, LookupQuery, WebhookRegistration};
use beckon_api_types::resources::PauseRequest;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::ticket::Named;
use clap::Subcommand;

use super::SLOW_CALL_TIMEOUT;
use super::resources::{self, ResourceCommand, format_pause_reason, format_resumed};
use crate::api_context::ApiContext;
use crate::common_args::parse_name;
use crate::output;
use crate::output::cells::{format_optional, join_values};
use crate::output::table::{Column, render_table};

const LOOKUP_COLUMNS: &[Column<Named>] = &[
    Column::text("NAME", |item| item.name.clone()),
    Column::text("ID", |item| item.id.clone()),
    Column::text("ALIASES", |item| join_values(&item.aliases)),
];

#[derive(Subcommand)]
pub enum ConnectionsCommand {
    #[command(flatten)]
    Resource(ResourceCommand),
    /// Print an endpoint's secret URL, or the verification token that Notion sent
    Reveal { name: String },
    /// Print a new URL for an endpoint; the old URL stays valid for the connection's `overlap`
    Rotate { name: String },
    /// Revoke an endpoint's URL without replacing it
    Revoke { name: String },
    /// Pause a connection; its events are held
    Pause {
        name: String,
        /// Shown with the pause and with each held event
        #[arg(long)]
        reason: Option<String>,
    },
    /// Resume a connection; held events are not replayed
    Resume { name: String },
    /// Call the provider to verify the connection's credentials
    Test { name: String },
    /// Create or update the webhook in the tracker
    Webhook {
        name: String,
        /// Base URL at which the tracker reaches Beckon [default: the public_url setting]
        #[arg(long, value_name = "URL")]
        public_url: Option<String>,
    },
    /// List the tracker's projects, issue types, statuses, labels or users, for use in rules
    Lookup {
        name: String,
        #[arg(value_parser = ["projects", "issue-types", "statuses", "labels", "users"])]
        kind: String,
        /// Part of a name; required for users
        query: Option<String>,
    },
}

pub async fn run(api: &ApiContext, command: ConnectionsCommand) -> Result<()> {
    let client = &api.client;
    match command {
        ConnectionsCommand::Resource(command) => resources::run(api, ResourceKind::Connections, command).await,
        ConnectionsCommand::Reveal { name } => {
            print_endpoint_url(api, &name, client.reveal_endpoint_url(parse_name(&name)?)).await
        }
        ConnectionsCommand::Rotate { name } => {
            print_endpoint_url(api, &name, client.rotate_endpoint_url(parse_name(&name)?)).await
        }
        ConnectionsCommand::Revoke { name } => {
            let call = client.revoke_endpoint_url(parse_name(&name)?);
            api.send_and_print(call, |_| format!("Revoked the URL of {name}.")).await
        }
        ConnectionsCommand::Pause { name, reason } => {
            let call = client.pause_connection(parse_name(&name)?, &PauseRequest { reason });
            api.send_and_print(call, |connection| format_pause_reason(connection.spec.status.paused.as_ref())).await
        }
        ConnectionsCommand::Resume { name } => {
            let call = client.resume_connection(parse_name(&name)?);
            api.send_and_print(call, |_| format_resumed(ResourceKind::Connections, &name)).await
        }
        ConnectionsCommand::Test { name } => test_connection(api, parse_name(&name)?).await,
        ConnectionsCommand::Webhook { name, public_url } => {
            let call = client.register_webhook(parse_name(&name)?, &WebhookRegistration { url: public_url });
            api.send_and_print(call, |webhook| {
                format!("The webhook now posts to {}.", format_optional(webhook.url.as_ref()))
            })
            .await
        }
        ConnectionsCommand::Lookup { name, kind, query } => {
            let query = LookupQuery { query: query.unwrap_or_default() };
            let call = client.look_up_names(parse_name(&name)?, &kind, &query);
            api.send_and_print(call, |page| render_table(LOOKUP_COLUMNS, &page.items)).await
        }
    }
}

/// A failed test is an error, with or without `--json`.
async fn test_connection(api: &ApiContext, name: &str) -> Result<()> {
    let response = api.client.test_connection(name).with_timeout(SLOW_CALL_TIMEOUT).send_typed_and_json().await?;
    if api.format.is_json() {
        output::print_json(&response.json)?;
    }
    if let Some(error) = response.typed.error {
        bail!(error);
    }
    if api.format.is_json() {
        return Ok(());
    }
    match response.typed.identity {
        Some(identity) => output::print_line(&format!("The connection works, signed in as {}.", identity.name)),
        None => output::print_line("The connection works."),
    }
}

async fn print_endpoint_url(api: &ApiContext, name: &str, call: Call<'_, EndpointUrl>) -> Result<()> {
    if api.format.is_json() {
        return output::print_json(&call.send_json().await?);
    }
    let EndpointUrl { path, url, verification_token } = call.send().await?;
    if let Some(token) = verification_token {
        return output::print_line(&token);
    }
    let Some(path) = path else {
        bail!("the URL of connection {name} was revoked; `beckon connections rotate {name}` creates a new one");
    };
    // `url` is null unless the `public_url` setting is set.
    output::print_line(&url.unwrap_or_else(|| format!("{}{path}", api.client.get_base_url())))
}
