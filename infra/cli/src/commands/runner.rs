//! `beckon agent`: starts a runner, which leases jobs and runs an agent for each.

use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use beckon_runner::{DataDirectory, Driver, Runner, SandboxOptions};
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};

use crate::directories::{get_config_directory, get_default_runner_data_directory, get_default_server_data_directory};
use crate::global_options::GlobalOptions;
use crate::signals::{cancel_on_hangup, create_shutdown_tokens};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SandboxMode {
    /// Use the operating system's sandbox, and fail to start if there is none
    Auto,
    /// Give agents and steps all the permissions of this user
    None,
}

#[derive(Args)]
pub struct RunnerArgs {
    /// Name of the agent that the token belongs to
    #[arg(long)]
    name: Option<String>,
    /// Agent program to drive [default: a plain command]
    #[arg(long, value_parser = PossibleValuesParser::new(Driver::NAMED.map(|(name, _)| name)))]
    driver: Option<String>,
    /// Maximum number of concurrent jobs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Exit after one job
    #[arg(long)]
    once: bool,
    /// Pass this environment variable to the agent; repeatable
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Let `session.mcp_servers` refer to this variable, without passing it to the agent; repeatable
    #[arg(long, value_name = "NAME")]
    mcp_env: Vec<String>,
    /// Whether to hide credentials, Beckon's data and other jobs from agents and steps
    #[arg(long, value_enum, default_value = "auto")]
    sandbox: SandboxMode,
    /// Let agents and steps create mount namespaces, as bubblewrap does; weakens the sandbox
    #[arg(long)]
    nested_sandbox: bool,
    /// Allow access to this path in the sandbox, and let built-in steps work in it; repeatable
    #[arg(long, value_name = "PATH")]
    allow: Vec<PathBuf>,
    /// Send events for commits, pushes, edits and worktrees in this repository, for rules with `source: runner`
    #[arg(long)]
    watch: bool,
    /// Directory for clones and worktrees [default: beckon-runner, in your user's data directory]
    #[arg(long, value_name = "DIR", env = "BECKON_RUNNER_DATA")]
    data: Option<PathBuf>,
    /// Command that gets the prompt on stdin; with --driver, the program to run instead of the default
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(options: &GlobalOptions, args: RunnerArgs) -> Result<()> {
    let [drain, abort] = create_shutdown_tokens()?;
    let client = options.create_client()?;
    let named_driver = Driver::NAMED.into_iter().find(|(name, _)| args.driver.as_deref() == Some(name));
    let data_directory = create_data_directory(&args.data.map_or_else(get_default_runner_data_directory, Ok)?)?;
    DataDirectory::Runner(data_directory.clone()).register();
    cancel_on_hangup([drain.clone(), abort.clone()])?;
    let sandbox = (args.sandbox == SandboxMode::Auto).then(|| SandboxOptions {
        private_directories: [get_default_server_data_directory(), get_config_directory()]
            .into_iter()
            .flatten()
            .collect(),
        allows_nested_sandbox: args.nested_sandbox,
    });
    let runner = Runner {
        client,
        name: args.name,
        driver: named_driver.map_or(Driver::Command, |(_, driver)| driver),
        command: args.command,
        max_jobs: args.jobs.into(),
        once: args.once,
        working_directory: std::env::current_dir()?,
        data_directory,
        passed_variables: args.env,
        mcp_variables: args.mcp_env,
        allowed_paths: args.allow,
        sandbox,
        watch: args.watch,
        drain,
        abort,
    };
    runner.run().await
}

/// Creates `path` with mode 0700 if it is missing, and returns its canonical form.
fn create_data_directory(path: &Path) -> Result<PathBuf> {
    let result = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.canonicalize());
    result.with_context(|| format!("cannot create {}; choose another --data", path.display()))
}
