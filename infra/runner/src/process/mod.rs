//! Running one command of a job in the sandbox, under a supervisor, with timeouts.

mod output;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::time::{sleep, timeout};

use self::output::{LineReader, OutputPump};
pub use self::output::{OutputHandler, OutputTail, StopRequest, WorkStatus};
use crate::execution::JobExecution;
use crate::execution::spend::Spend;
use crate::git::ControlFileSnapshot;
use crate::sandbox::JobAccess;
use crate::supervisor::{Exit, Instruction, Streams, Supervisor};

/// How much later than its command the runner may receive the signal of a shutdown.
const SHUTDOWN_SIGNAL_TIMEOUT: Duration = Duration::from_secs(3);
const SHUTDOWN_SIGNALS: [Signal; 4] = [Signal::TERM, Signal::HUP, Signal::INT, Signal::KILL];
const STDIN_WRITE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub struct Timeouts {
    pub total: Option<Duration>,
    /// The longest time without output.
    pub idle: Option<Duration>,
}

pub struct Invocation<'a> {
    pub command: Command,
    /// The command's stdin, unless the handler writes to it.
    pub input: &'a str,
    pub timeouts: Timeouts,
    pub allows_nested_sandbox: bool,
}

/// Why a command did not succeed. It is displayed in the job's summary.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum CommandFailure {
    #[error("The command ended with {0}.")]
    ExitStatus(ExitStatus),
    #[error("It was stopped at its limit of {} seconds.", .0.as_secs())]
    Timeout(Duration),
    #[error("It was stopped after being idle for {} seconds.", .0.as_secs())]
    IdleTimeout(Duration),
    #[error("It was stopped at its spend cap of ${max_cost:.2}.")]
    SpendCapExceeded { max_cost: f64 },
    #[error("It was stopped.")]
    JobStopped,
}

impl CommandFailure {
    /// Whether the runner terminated the command, as opposed to the command failing by itself.
    pub fn is_termination(self) -> bool {
        !matches!(self, Self::ExitStatus(_))
    }
}

/// What ended the wait for a command.
enum EndCause {
    Exit(Exit),
    /// The handler reported that the command has ended its work.
    WorkEnded,
    LimitReached(CommandFailure),
    JobStopped,
}

/// Runs a command in the sandbox, and returns its failure, if any. No process that it started outlives it.
pub async fn run_command(
    execution: &JobExecution<'_>,
    invocation: Invocation<'_>,
    handler: &mut dyn OutputHandler,
) -> Result<Option<CommandFailure>> {
    let host = execution.host;
    let Some((sandbox, launcher)) = host.sandbox.as_ref().zip(execution.get_launcher()) else {
        return run_supervised(execution, invocation, handler).await;
    };
    let access = JobAccess { allows_nested_sandbox: invocation.allows_nested_sandbox, ..execution.get_access() };
    launcher.set_policy(&sandbox.build_policy(&access).await.context("cannot build the job's sandbox policy")?)?;
    let repositories = access.repositories.into_iter().chain(host.repository.clone()).collect();
    let snapshot = ControlFileSnapshot::capture(repositories, &host.runner.working_directory);
    let command = launcher.wrap_command(&invocation.command)?;
    let result = run_supervised(execution, Invocation { command, ..invocation }, handler).await;
    snapshot.restore(&host.runner.data_directory)?;
    launcher.check_exec()?;
    result
}

async fn run_supervised(
    execution: &JobExecution<'_>,
    Invocation { command, input, timeouts, .. }: Invocation<'_>,
    handler: &mut dyn OutputHandler,
) -> Result<Option<CommandFailure>> {
    execution.check_not_stopped()?;
    let mut interactive_input = None;
    let stdin: OwnedFd = match handler.take_pending_input() {
        Some(pending_text) => {
            let (reader, writer) = std::io::pipe()?;
            let pipe = Sender::from_owned_fd(writer.into())?;
            interactive_input = Some(InteractiveInput { pipe, pending_text: Some(pending_text) });
            reader.into()
        }
        None => {
            let path = execution.directory.path().join("input");
            std::fs::write(&path, input)?;
            File::open(path)?.into()
        }
    };
    let (stdout_reader, stdout) = std::io::pipe()?;
    let (stderr_reader, mut stderr) = std::io::pipe()?;
    if handler.merges_streams() {
        stderr = stdout.try_clone()?;
    }
    let streams = Streams { stdin, stdout: stdout.into(), stderr: stderr.into() };
    let mut supervisor = Supervisor::spawn(&command, streams, &execution.clock, execution.directory.path())?;
    let mut output = OutputPump {
        execution,
        handler,
        stdout: LineReader::new(stdout_reader)?,
        stderr: LineReader::new(stderr_reader)?,
    };
    execution.spend.push(Spend::default());

    let cause = wait_for_end(&mut supervisor, &mut output, interactive_input, timeouts).await?;
    let had_finished = output.handler.get_work_status() == WorkStatus::Finished;
    if !matches!(cause, EndCause::Exit(_)) {
        // An agent reports its cost while it handles SIGTERM, so the output is still read.
        tokio::select! {
            result = terminate(&mut supervisor, execution.termination_grace_period) => result?,
            never = async { output.read_to_end().await; std::future::pending().await } => never,
        }
    }
    // Without a sandbox, a process outside the job may have been passed the pipe.
    let _ = timeout(Duration::from_secs(1), output.read_to_end()).await;
    Ok(match cause {
        EndCause::Exit(exit) => evaluate_exit(execution, exit, output.handler.get_work_status()).await,
        EndCause::WorkEnded => None,
        EndCause::LimitReached(failure) => Some(failure),
        EndCause::JobStopped if had_finished => None,
        EndCause::JobStopped => {
            execution.mark_interrupted();
            Some(CommandFailure::JobStopped)
        }
    })
}

/// The stdin of a command whose handler sends it messages.
struct InteractiveInput {
    pipe: Sender,
    pending_text: Option<String>,
}

/// Pumps the command's input and output until it exits or has to be terminated. Closes `input` on return.
async fn wait_for_end(
    supervisor: &mut Supervisor,
    output: &mut OutputPump<'_>,
    mut input: Option<InteractiveInput>,
    timeouts: Timeouts,
) -> Result<EndCause> {
    let JobExecution { clock, stop, .. } = output.execution;
    let start_time = clock.get_active_time();
    loop {
        if let Some(input) = &mut input
            && let Some(text) = input.pending_text.take()
        {
            // The result is ignored: a command that no longer reads is exiting, or will reach a timeout.
            let write = clock.run_with_timeout(STDIN_WRITE_TIMEOUT, input.pipe.write_all(text.as_bytes()));
            stop.run_until_cancelled(write).await;
        }
        let idle_timeout = timeouts.idle.filter(|_| !output.handler.is_busy());
        tokio::select! {
            biased;
            exit = supervisor.wait() => return Ok(EndCause::Exit(exit?)),
            () = stop.cancelled() => return Ok(EndCause::JobStopped),
            () = clock.sleep_from(start_time, timeouts.total) => {
                return Ok(EndCause::LimitReached(CommandFailure::Timeout(timeouts.total.unwrap_or_default())));
            }
            () = output.read_next(), if output.is_open() => {}
            () = clock.sleep_from(clock.get_active_time(), idle_timeout) => {
                return Ok(EndCause::LimitReached(CommandFailure::IdleTimeout(idle_timeout.unwrap_or_default())));
            }
        }
        if let Some(input) = &mut input {
            input.pending_text = output.handler.take_pending_input();
        }
        match output.handler.get_stop_request() {
            Some(StopRequest::WorkEnded) => return Ok(EndCause::WorkEnded),
            Some(StopRequest::SpendCapExceeded { max_cost }) => {
                return Ok(EndCause::LimitReached(CommandFailure::SpendCapExceeded { max_cost }));
            }
            None => {}
        }
    }
}

/// The failure of a command that exited by itself. A shutdown signal after the work had finished is not one.
async fn evaluate_exit(execution: &JobExecution<'_>, exit: Exit, work_status: WorkStatus) -> Option<CommandFailure> {
    if work_status == WorkStatus::Finished && is_shutdown_status(exit.status) {
        return None;
    }
    if !exit.status.success() || work_status == WorkStatus::Unfinished {
        interrupt_if_shutting_down(execution, exit).await;
    }
    (!exit.status.success()).then_some(CommandFailure::ExitStatus(exit.status))
}

/// Sends SIGTERM, then SIGKILL after `grace_period`.
async fn terminate(supervisor: &mut Supervisor, grace_period: Duration) -> Result<()> {
    supervisor.send(Instruction::Terminate);
    tokio::select! {
        exit = supervisor.wait() => return exit.map(drop),
        () = sleep(grace_period) => supervisor.send(Instruction::Kill),
    }
    let exit = timeout(Duration::from_secs(30), supervisor.wait()).await;
    ensure!(exit.is_ok(), "the job's supervisor process did not exit within 30 seconds");
    Ok(())
}

/// Interrupts the job if its unfinished command was ended by a shutdown, whichever process got the signal first.
pub async fn interrupt_if_shutting_down(execution: &JobExecution<'_>, exit: Exit) {
    let is_draining = async || timeout(SHUTDOWN_SIGNAL_TIMEOUT, execution.host.runner.drain.cancelled()).await.is_ok();
    if exit.received_shutdown_signal || (is_shutdown_status(exit.status) && is_draining().await) {
        execution.request_stop("the runner's machine is shutting down");
        execution.mark_interrupted();
    }
}

/// A shell, or a program that handles the signal, exits with 128 plus the signal's number.
fn is_shutdown_status(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    SHUTDOWN_SIGNALS.iter().any(|shutdown_signal| Some(shutdown_signal.as_raw()) == signal)
}
