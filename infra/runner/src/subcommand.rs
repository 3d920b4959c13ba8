//! The entry point of the runner's helper processes.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::helper_process::{ENTER_SANDBOX, EVALUATE_SCRIPT, SUPERVISE};
use crate::steps::script;
use crate::{sandbox, supervisor};

/// Runs the hidden subcommand that this process was started with, or returns `None` if there is none.
///
/// An executable that contains a [`crate::Runner`] must call this first in `main`: a process can enter a user
/// namespace only while it has one thread.
pub fn run_hidden_subcommand() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let run: fn(&[OsString]) -> anyhow::Result<()> = match arguments.next()?.to_str()? {
        SUPERVISE => supervisor::run,
        ENTER_SANDBOX => sandbox::launcher::run,
        EVALUATE_SCRIPT => script::engine::run,
        _ => return None,
    };
    let result = run(&Vec::from_iter(arguments)).inspect_err(|error| eprintln!("{error:#}"));
    Some(result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}
