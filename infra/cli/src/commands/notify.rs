//! `beckon notify`: sends an event for rules with `source: runner`, usually from an agent's hook.

use anyhow::Result;
use beckon_api_types::runner::RunnerEvent;
use beckon_domain::providers::EventKind;
use clap::Args;

use crate::common_args::build_enum_parser;
use crate::global_options::{GlobalOptions, JOB_TOKEN_VARIABLE};

#[derive(Args)]
pub struct NotifyArgs {
    #[arg(value_parser = build_enum_parser::<EventKind>(&["agent_finished", "agent_waiting"]))]
    event: EventKind,
    message: Option<String>,
}

pub async fn run(options: &GlobalOptions, NotifyArgs { event, message }: NotifyArgs) -> Result<()> {
    // Inside a job, the event could fire the rule that started the job, in a loop.
    if std::env::var_os(JOB_TOKEN_VARIABLE).is_some() {
        return Ok(());
    }
    let mut payload = beckon_runner::describe_repository(&std::env::current_dir()?).await;
    payload.insert("message".to_owned(), message.into());
    let id = hex::encode(beckon_engine::random_bytes::<16>());
    options.create_client()?.submit_runner_event(&RunnerEvent { id, kind: event, payload }).send().await?;
    Ok(())
}
