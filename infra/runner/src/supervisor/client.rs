//! The runner's handle to a supervisor.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;

use anyhow::Result;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Pid;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};

use super::lease_clock::LeaseClock;
use super::{ControlSocket, Instruction, Report, process_tree};
use crate::helper_process::{SUPERVISE, SpawnError, append_command, build_command};

pub struct Streams {
    pub stdin: OwnedFd,
    pub stdout: Stdio,
    pub stderr: Stdio,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub status: ExitStatus,
    /// The supervisor itself got SIGTERM, SIGHUP or SIGINT, as every process does at a shutdown.
    pub received_shutdown_signal: bool,
}

/// Dropping it kills the command and all its descendants.
pub struct Supervisor {
    process: tokio::process::Child,
    control: Rc<ControlSocket>,
    reports: Lines<BufReader<tokio::net::UnixStream>>,
    program: String,
    process_group: Option<Pid>,
    job_directory: PathBuf,
}

impl Supervisor {
    /// `command` gets only the variables that are set on it.
    pub fn spawn(command: &Command, streams: Streams, clock: &LeaseClock, job_directory: &Path) -> Result<Self> {
        let (socket, peer) = UnixStream::pair()?;
        send_descriptor(&socket, &streams.stdin)?;
        let mut supervisor = build_command(SUPERVISE)?;
        supervisor.arg(clock.get_deadline().as_millis().to_string());
        append_command(&mut supervisor, command);
        supervisor.stdin(OwnedFd::from(peer)).stdout(streams.stdout).stderr(streams.stderr);
        let process = tokio::process::Command::from(supervisor).spawn()?;
        socket.set_nonblocking(true)?;
        let control = Rc::new(ControlSocket(socket.try_clone()?));
        clock.subscribe(&control);
        Ok(Self {
            process,
            control,
            reports: BufReader::new(tokio::net::UnixStream::from_std(socket)?).lines(),
            program: command.get_program().display().to_string(),
            process_group: None,
            job_directory: job_directory.to_owned(),
        })
    }

    pub fn send(&self, instruction: Instruction) {
        self.control.send(instruction);
    }

    /// Returns when the command and all its descendants have ended. It is cancel-safe.
    pub async fn wait(&mut self) -> Result<Exit> {
        while let Ok(Some(line)) = self.reports.next_line().await {
            match serde_json::from_str(&line)? {
                Report::Started { process_id } => self.process_group = Pid::from_raw(process_id),
                Report::SpawnFailed { message } => {
                    return Err(anyhow::anyhow!(message).context(SpawnError(self.program.clone())));
                }
                Report::Exited { wait_status, received_shutdown_signal } => {
                    return Ok(Exit { status: ExitStatus::from_raw(wait_status), received_shutdown_signal });
                }
            }
        }
        // The supervisor was killed, so its descendants have been reparented.
        process_tree::kill_orphans(self.process_group.take(), &self.job_directory);
        Ok(Exit { status: self.process.wait().await?, received_shutdown_signal: false })
    }
}

fn send_descriptor(socket: &UnixStream, descriptor: &OwnedFd) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [descriptor.as_fd()];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(b"\n")], &mut ancillary, SendFlags::empty())?;
    Ok(())
}
