//! `beckon demo`: a bug from its webhook to a merged pull request, through the real routes, queue, store and runner.

mod environment;
mod fake_github;
mod fake_jira;
mod repository;
mod scenario;

use std::path::Path;

use anyhow::{Context, Result};
use beckon_api_types::client::HttpClient;
use beckon_runner::Runner;
use clap::Args;
use tokio_util::sync::CancellationToken;

use self::fake_github::FakeGitHub;
use self::fake_jira::FakeJira;
use self::repository::Repository;
use self::scenario::Scenario;
use super::tokens::format_secret;
use crate::output::print_line;
use crate::server::LocalServer;
use crate::signals::create_shutdown_tokens;

/// The shell script that the runner executes instead of an AI agent.
const FAKE_AGENT: &str = include_str!("agent.sh");

#[derive(Args)]
pub struct DemoArgs {
    /// Keep the server running, and print a sign-in link for the console
    #[arg(long)]
    stay: bool,
}

pub async fn run(DemoArgs { stay }: DemoArgs) -> Result<()> {
    environment::isolate_environment()?;
    let [interrupted] = create_shutdown_tokens()?;
    let temporary_directory = tempfile::tempdir()?;
    let directory = temporary_directory.path().canonicalize()?;
    let repository = Repository::create(&directory).await?;
    let server = LocalServer::open(&directory.join("server"), "127.0.0.1:0", None).await?;
    let engine = server.engine.clone();
    let token = beckon_engine::generate_token_secret();
    engine.tokens().adopt_first_token(&token).await?;
    let scenario = Scenario {
        client: HttpClient::new(&server.url, &token),
        jira: FakeJira::start().await?,
        github: FakeGitHub::start(repository).await?,
        webhook_secret: beckon_engine::generate_token_secret(),
    };

    let shutdown = CancellationToken::new();
    let demo = async {
        let _shutdown_guard = shutdown.drop_guard_ref();
        scenario.configure_server().await?;
        run_with_runner(&scenario, &directory.join("runner"), &interrupted).await?;
        if stay {
            let code = engine.sessions().create_sign_in_code(&token).await?;
            let link = format!("{}/sign-in?code={code}", scenario.client.get_base_url());
            print_line(&format!("\nThis link signs you in to the console, once: {link}"))?;
            print_line("Press Ctrl-C to end the demo and delete its data.")?;
            interrupted.cancelled().await;
        }
        anyhow::Ok(())
    };
    let (server_result, demo_result) = tokio::join!(server.run(shutdown.clone()), demo);
    demo_result.and(server_result)
}

/// Returns after the runner has finished its jobs, so that no process writes to the directory while it is deleted.
async fn run_with_runner(scenario: &Scenario, data_directory: &Path, interrupted: &CancellationToken) -> Result<()> {
    let agent_token = format_secret(&scenario.client.create_agent_token("builder").send().await?);
    let client = HttpClient::new(scenario.client.get_base_url(), &agent_token);
    let command = ["sh", "-c", FAKE_AGENT].map(Into::into).into();
    let working_directory = scenario.github.repository.runner_clone.clone();
    let mut runner = Runner::new(client, command, working_directory, data_directory.into());
    // The command is fixed, so the demo needs no sandbox and also runs on a machine that has none.
    runner.sandbox = None;
    runner.drain = interrupted.child_token();
    let run_jobs = async {
        let _drain_guard = runner.drain.drop_guard_ref();
        runner.run().await
    };
    let run_steps = async {
        let _drain_guard = runner.drain.drop_guard_ref();
        runner.drain.run_until_cancelled(scenario.run_steps()).await.context("the demo was interrupted")?
    };
    let (runner_result, steps_result) = tokio::join!(run_jobs, run_steps);
    runner_result.and(steps_result)
}
