//! The supervisor process: `__supervise DEADLINE_MILLISECONDS PROGRAM ARGUMENTS...`.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};

use super::lease_clock::get_uptime;
use super::process_tree::ProcessTree;
use super::{ControlSocket, Instruction, Report};

/// Timers do not advance during system suspend, so the deadline is compared with the uptime at this interval.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often SIGSTOP is repeated, in case a timer of the job has sent SIGCONT.
const SUSPENDED_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(arguments: &[OsString]) -> Result<()> {
    let [deadline, program, arguments @ ..] = arguments else { bail!("expected a deadline and a program") };
    let deadline = Duration::from_millis(deadline.to_string_lossy().parse()?);
    // Without a controlling terminal the job gets no Ctrl-C, and cannot write to the input of the runner's shell.
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut command = Command::new(program);
    command.args(arguments).stdin(receive_descriptor(&socket)?).process_group(0);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(supervise(command, socket, deadline))
}

async fn supervise(mut command: Command, socket: UnixStream, mut deadline: Duration) -> Result<()> {
    socket.set_nonblocking(true)?;
    let control = ControlSocket(socket.try_clone()?);
    let mut instructions = BufReader::new(tokio::net::UnixStream::from_std(socket)?).lines();
    let mut child_signal = signal(SignalKind::child())?;
    let mut terminate_signal = signal(SignalKind::terminate())?;
    let mut hangup_signal = signal(SignalKind::hangup())?;
    let mut interrupt_signal = signal(SignalKind::interrupt())?;
    let process_id = match command.spawn() {
        Ok(child) => child.id().cast_signed(),
        Err(error) => {
            control.send(Report::SpawnFailed { message: error.to_string() });
            return Ok(());
        }
    };
    drop(command);
    control.send(Report::Started { process_id });
    let mut tree = ProcessTree::new(Pid::from_raw(process_id).context("the command has no process id")?);
    let mut is_suspended = false;
    let mut received_shutdown_signal = false;
    while !tree.has_leader_exited() {
        let remaining = deadline.saturating_sub(get_uptime());
        if remaining.is_zero() {
            tree.suspend();
        } else if is_suspended {
            tree.send_signal(Signal::CONT);
        }
        is_suspended = remaining.is_zero();
        let interval = if is_suspended { SUSPENDED_POLL_INTERVAL } else { remaining.min(POLL_INTERVAL) };
        tokio::select! {
            biased;
            _ = terminate_signal.recv() => received_shutdown_signal = true,
            _ = hangup_signal.recv() => received_shutdown_signal = true,
            _ = interrupt_signal.recv() => received_shutdown_signal = true,
            line = instructions.next_line() => {
                match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                    Some(Instruction::SetDeadline(later_deadline)) => deadline = later_deadline,
                    Some(Instruction::Terminate) if !is_suspended => tree.send_signal(Signal::TERM),
                    // A suspended job is not resumed to handle SIGTERM: its ticket may have another agent.
                    Some(Instruction::Terminate | Instruction::Kill) | None => break,
                }
            }
            _ = child_signal.recv() => {}
            () = tokio::time::sleep(interval) => {}
        }
    }
    control.send(Report::Exited { wait_status: tree.kill(), received_shutdown_signal });
    Ok(())
}

fn receive_descriptor(socket: &UnixStream) -> Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::empty())?;
    let descriptor = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let descriptor = descriptor.context("the runner sent no descriptor for the command's stdin")?;
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}
