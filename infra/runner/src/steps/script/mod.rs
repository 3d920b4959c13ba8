//! TypeScript steps. A script runs in its own process, and can access only the calls that this module handles.

pub mod engine;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_domain::config::resources::StepCall;
use beckon_domain::job::{JobResult, Verdict};
use beckon_net::{Method, Url};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};

use self::engine::{Message, Request};
use super::api_call::call_api;
use crate::execution::JobExecution;
use crate::execution::spend::Spend;
use crate::helper_process::{EVALUATE_SCRIPT, build_command};
use crate::supervisor::{Streams, Supervisor};
use crate::{drivers, process};

/// Bounds the runner's memory for one call or result of a script.
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

pub async fn run_script(
    execution: &JobExecution<'_>,
    source: &str,
    allowed_hosts: &[String],
    previous_output: &str,
    timeout: Duration,
) -> Result<JobResult> {
    let job = &execution.job;
    let event = json!({
        "job": job.id,
        "rule": job.rule,
        "ticket": job.ticket,
        "payload": job.payload,
        "slot": job.scheduled_time,
    });
    let argument = json!({"event": event, "inputs": job.inputs, "previous": previous_output}).to_string();
    let evaluation = evaluate_script(execution, Request { source: source.to_owned(), argument }, allowed_hosts);
    let returned_json = execution.run_step_with_timeout(timeout, evaluation).await?;
    match serde_json::from_str(&returned_json)? {
        Value::Null => Ok(JobResult::new(Verdict::Succeeded, "")),
        Value::String(summary) => Ok(JobResult::new(Verdict::Succeeded, summary)),
        json => {
            execution.spend.push(Spend::from_result_json(&json).with_price(&execution.plan));
            drivers::parse_result(json, &JobResult::new(Verdict::Succeeded, ""))
                .context("the script's return value is not a result")
        }
    }
}

/// Starts the script's process and handles its calls. Returns the script's return value, as JSON.
async fn evaluate_script(execution: &JobExecution<'_>, request: Request, allowed_hosts: &[String]) -> Result<String> {
    let (stdin, input) = std::io::pipe()?;
    let (output, stdout) = std::io::pipe()?;
    let streams = Streams { stdin: stdin.into(), stdout: stdout.into(), stderr: Stdio::null() };
    let mut supervisor =
        Supervisor::spawn(&build_command(EVALUATE_SCRIPT)?, streams, &execution.clock, execution.directory.path())?;
    let mut input = Sender::from_owned_fd(input.into())?;
    let mut output = BufReader::new(Receiver::from_owned_fd(output.into())?);
    let mut next_input = json!(request);
    loop {
        // A write fails if the process has ended, which the read then detects.
        let _ = input.write_all(format!("{next_input}\n").as_bytes()).await;
        let mut line = Vec::new();
        let length = (&mut output).take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            ensure!((length as u64) < MAX_MESSAGE_BYTES, "the script passed or returned more than 16 MiB of JSON");
            let exit = supervisor.wait().await?;
            process::interrupt_if_shutting_down(execution, exit).await;
            bail!("the script's process ended with {}", exit.status);
        }
        next_input = match serde_json::from_slice(&line)? {
            Message::Returned(json) => return Ok(json),
            Message::Failed(error) => bail!(error),
            Message::Call { name, options } => {
                match handle_call(execution, allowed_hosts, &name, serde_json::from_str(&options)?).await {
                    Ok(value) => json!({"value": value}),
                    Err(error) => json!({"error": format!("{error:#}")}),
                }
            }
        };
    }
}

async fn handle_call(
    execution: &JobExecution<'_>,
    allowed_hosts: &[String],
    name: &str,
    options: Value,
) -> Result<Value> {
    let api_calls = [StepCall::SearchTickets, StepCall::GetState, StepCall::SetState];
    if let Some(call) = api_calls.into_iter().find(|call| call.as_str() == name) {
        return call_api(&execution.job_client, call, &options).await;
    }
    match name {
        "log" => {
            execution.transcript.append(options["text"].as_str().unwrap_or_default());
            Ok(Value::Null)
        }
        "sleep" => {
            tokio::time::sleep(Duration::from_millis(options["millis"].as_u64().unwrap_or(0))).await;
            Ok(Value::Null)
        }
        "env" => {
            let variable = execution.host.runner.passed_variables.iter().find(|passed| options["name"] == **passed);
            Ok(variable.and_then(|name| std::env::var(name).ok()).into())
        }
        "fetch" => fetch_url(execution.job_client.get_net_client(), allowed_hosts, &options).await,
        _ => bail!("the script made the unknown call `{name}`"),
    }
}

async fn fetch_url(http_client: &beckon_net::Client, allowed_hosts: &[String], options: &Value) -> Result<Value> {
    let url: Url = options["url"].as_str().unwrap_or_default().parse()?;
    ensure!(is_host_allowed(&url, allowed_hosts), "{} is not among the step's `hosts`", format_authority(&url));
    let method: Method = options["method"].as_str().unwrap_or("GET").to_uppercase().parse()?;
    let mut request = http_client.build_request(method, url.as_str())?;
    for (name, value) in options["headers"].as_object().into_iter().flatten() {
        request = request.header(name, value.as_str().unwrap_or_default());
    }
    let response = http_client.send(request.body(options["body"].as_str().unwrap_or_default().to_owned())).await?;
    let headers: Value =
        response.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default())).collect();
    let body = String::from_utf8_lossy(&response.body);
    Ok(json!({"status": response.status.as_u16(), "headers": headers, "body": body}))
}

fn is_host_allowed(url: &Url, allowed_hosts: &[String]) -> bool {
    let authority = format_authority(url);
    allowed_hosts.iter().any(|host| host.eq_ignore_ascii_case(&authority))
}

/// The host of `url`, with its port unless that is the scheme's default.
fn format_authority(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_exact_host_and_port_are_allowed() {
        let is_allowed = |url: &str| super::is_host_allowed(&url.parse().unwrap(), &["api.acme.example".to_owned()]);
        assert!(is_allowed("https://API.acme.example:443/a"));
        for url in [
            "https://api.acme.example.other.example",
            "https://api.acme.example@other.example",
            "https://api.acme.example:8443",
        ] {
            assert!(!is_allowed(url), "{url}");
        }
    }
}
