//! The `beckon` command. It is a library so that the integration tests and the benchmark can embed it.
//!
//! `cli.rs` lists the commands, and `commands/` has the arguments, table columns and handler of each.

mod api_context;
mod cli;
mod commands;
mod common_args;
mod config_files;
mod directories;
mod exit_status;
mod global_options;
mod help;
mod output;
mod profile_store;
mod server;
mod signals;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

pub use beckon_runner::run_hidden_subcommand;
use clap::{CommandFactory, FromArgMatches};

use crate::cli::Cli;
use crate::exit_status::ExitStatus;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The definition of the command line.
pub fn build_command() -> clap::Command {
    help::group_subcommands(Cli::command())
}

/// Parses `arguments`, which start with the program's name, and runs the command.
#[tokio::main]
pub async fn run_cli(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let cli = Cli::from_arg_matches(&build_command().get_matches_from(arguments)).unwrap_or_else(|error| error.exit());
    init_logging(cli.get_log_level());
    match cli.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_error(&error),
    }
}

fn init_logging(max_level: tracing::Level) {
    let subscriber = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    // Reporting a failed write would use `eprintln!`, which panics on a full disk or a closed pipe.
    subscriber.log_internal_errors(false).with_max_level(max_level).init();
}

fn report_error(error: &anyhow::Error) -> ExitCode {
    // The reader of stdout, such as `head`, has exited.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(ExitStatus(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    output::print_to_stderr(&format!("error: {error:#}"));
    ExitCode::FAILURE
}
