//! A process between the runner and each command, which enforces the lease even while the runner is frozen.
//!
//! Its stdin is a socket to the runner, with one JSON message a line. The end of that stream kills the command.

mod client;
mod event_loop;
mod lease_clock;
mod process_tree;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub use client::{Exit, Streams, Supervisor};
pub use event_loop::run;
pub use lease_clock::{LeaseClock, get_uptime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Instruction {
    /// Suspend the processes at this uptime, and resume them if it is in the future.
    SetDeadline(Duration),
    Terminate,
    Kill,
}

#[derive(Serialize, Deserialize)]
enum Report {
    Started {
        process_id: i32,
    },
    SpawnFailed {
        message: String,
    },
    /// Sent once the command and all its descendants have ended.
    Exited {
        wait_status: i32,
        received_shutdown_signal: bool,
    },
}

/// The writing side of the socket, for either end.
pub struct ControlSocket(UnixStream);

impl ControlSocket {
    /// A write fails only if the peer has exited, which the reading side detects.
    pub fn send(&self, message: impl Serialize) {
        let _ = (&self.0).write_all(format!("{}\n", serde_json::json!(message)).as_bytes());
    }
}
