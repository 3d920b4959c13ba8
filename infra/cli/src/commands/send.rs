//! `beckon send`: posts a sample webhook to a connection, signed as its provider would sign it.

use anyhow::{Context, Result, anyhow, bail};
use beckon_api_types::client::HttpClient;
use beckon_api_types::common::ProblemDocument;
use beckon_api_types::connections::ConnectionView;
use beckon_api_types::deliveries::AcceptedDeliveries;
use beckon_domain::trigger::SampleEvent;
use beckon_engine::ports::{Clock, SystemClock};
use beckon_net::Method;
use beckon_sources::samples::{SampleWebhook, build_webhook};
use clap::Args;
use serde_json::Value;

use crate::api_context::ApiContext;
use crate::common_args::{parse_assignment, parse_name};
use crate::output::cells::format_optional;

const WEBHOOK_SECRET_FIELD: &str = "webhook_secret";

#[derive(Args)]
pub struct SendArgs {
    connection: String,
    /// Event type, as in a trigger's `events` [default: a new ticket, or the source's usual event]
    event: Option<String>,
    /// Field of the event, such as project=ENG or comment="@beckon help"; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Environment variable with the webhook secret [default: the variable that the connection was applied with]
    #[arg(long, value_name = "NAME")]
    secret_env: Option<String>,
}

pub async fn run(api: &ApiContext, SendArgs { connection, event, mut set, secret_env }: SendArgs) -> Result<()> {
    set.extend(event.map(|kind| ("kind".to_owned(), kind)));
    let sample = SampleEvent::from_pairs(&set)?;
    let name = parse_name(&connection)?;
    let connection = api.client.get_connection(name).send().await?.spec;
    let secret = read_webhook_secret(&connection, secret_env)?;
    let webhook =
        build_webhook(&connection.body, &sample, &secret, SystemClock.now()).map_err(|error| anyhow!(error))?;
    let path = if connection.body.kind.is_endpoint() {
        api.client.reveal_endpoint_url(name).send().await?.path
    } else {
        connection.status.webhook_path
    };
    let path = path.with_context(|| format!("connection {name} has no webhook URL"))?;
    let response = post_webhook(&api.client, &path, webhook).await?;
    let accepted: AcceptedDeliveries = serde_json::from_value(response.clone())?;
    api.format.print_result(&response, || {
        format!(
            "The event was accepted. `beckon why {}` shows its outcome.",
            format_optional(accepted.deliveries.first())
        )
    })
}

/// Empty if the connection has no webhook secret.
fn read_webhook_secret(connection: &ConnectionView, secret_env: Option<String>) -> Result<String> {
    if !connection.status.secrets.iter().any(|field| field == WEBHOOK_SECRET_FIELD) {
        return Ok(String::new());
    }
    let variable = secret_env
        .or_else(|| connection.body.from_env.get(WEBHOOK_SECRET_FIELD).cloned())
        .context("the API does not return secrets; name the variable that has the webhook secret with --secret-env")?;
    // `VarError` is dropped, because it can quote the value.
    let secret =
        std::env::var(&variable).map_err(|_| anyhow!("{variable} is not set; it must hold the webhook secret"))?;
    Ok(secret.trim_end_matches(['\r', '\n']).to_owned())
}

/// Sends the exact signed bytes, without the API token.
async fn post_webhook(client: &HttpClient, path: &str, webhook: SampleWebhook) -> Result<Value> {
    let base_url = client.get_base_url();
    let net_client = client.get_net_client();
    let mut request = net_client.build_request(Method::POST, &format!("{base_url}{path}"))?;
    for (name, value) in webhook.headers {
        request = request.header(name, value);
    }
    let response = net_client.send(request.body(webhook.body)).await.with_context(|| base_url.to_owned())?;
    if response.status.is_success() {
        return serde_json::from_slice(&response.body)
            .with_context(|| format!("{base_url} sent an unexpected response"));
    }
    match serde_json::from_slice::<ProblemDocument>(&response.body) {
        Ok(problem) => bail!(problem.detail),
        Err(_) => bail!("{base_url} responded to the webhook with {}", response.status),
    }
}
