//! Signalling a command and its descendants.
//!
//! On Linux the supervisor is a subreaper, so a daemonised process remains its descendant. Without `/proc`, only the
//! command's process group is reached.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};

/// Bounds the wait for a process that is in uninterruptible sleep, or that belongs to another user.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ProcessTree {
    leader: Pid,
    leader_wait_status: Option<i32>,
}

impl ProcessTree {
    pub fn new(leader: Pid) -> Self {
        Self { leader, leader_wait_status: None }
    }

    pub fn has_leader_exited(&mut self) -> bool {
        self.reap_children();
        self.leader_wait_status.is_some()
    }

    /// Returns whether any child is left.
    fn reap_children(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((process, status))) if process == self.leader => {
                    self.leader_wait_status.get_or_insert(status.as_raw());
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Each process gets `signal` once. Sending fails only for a process that has exited or belongs to another user.
    pub fn send_signal(&self, signal: Signal) {
        let _ = kill_process_group(self.leader, signal);
        for process in list_descendants().iter().filter(|process| process.group != self.leader.as_raw_pid()) {
            let _ = kill_process(process.id, signal);
        }
    }

    /// Repeats until a scan finds no new process, since one may fork between the scan and the signal.
    pub fn suspend(&self) {
        let _ = kill_process_group(self.leader, Signal::STOP);
        let mut suspended = HashSet::new();
        loop {
            let known_count = suspended.len();
            for process in list_descendants().into_iter().filter(|process| suspended.insert(process.id)) {
                let _ = kill_process(process.id, Signal::STOP);
            }
            if suspended.len() == known_count {
                return;
            }
        }
    }

    /// Kills every process, and returns the wait status of the leader.
    pub fn kill(mut self) -> i32 {
        let start = Instant::now();
        let _ = kill_process_group(self.leader, Signal::KILL);
        while self.reap_children() && start.elapsed() < KILL_TIMEOUT {
            self.send_signal(Signal::KILL);
            std::thread::sleep(Duration::from_millis(1));
        }
        self.leader_wait_status.unwrap_or(Signal::KILL.as_raw())
    }
}

/// Kills what a dead supervisor left: `process_group`, and each process whose `BECKON_JOB` is in `job_directory`.
pub fn kill_orphans(process_group: Option<Pid>, job_directory: &Path) {
    let Some(process_group) = process_group else { return };
    let _ = kill_process_group(process_group, Signal::KILL);
    let prefix = format!("BECKON_JOB={}/", job_directory.display());
    for (process_id, directory) in list_process_directories() {
        let environment = std::fs::read(directory.join("environ")).unwrap_or_default();
        if environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(prefix.as_bytes())) {
            let _ = kill_process(process_id, Signal::KILL);
        }
    }
}

#[derive(Debug, PartialEq)]
struct Process {
    id: Pid,
    parent: i32,
    group: i32,
}

fn list_process_directories() -> impl Iterator<Item = (Pid, PathBuf)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?, entry.path())))
}

/// The name in `/proc/PID/stat` is chosen by the process, and may hold spaces, parentheses and invalid UTF-8.
fn parse_stat(id: Pid, stat: &[u8]) -> Option<Process> {
    let stat = String::from_utf8_lossy(stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(1).map(|field| field.parse().ok());
    Some(Process { id, parent: fields.next()??, group: fields.next()?? })
}

fn list_descendants() -> Vec<Process> {
    let mut children = HashMap::<i32, Vec<Process>>::new();
    for (id, directory) in list_process_directories() {
        if let Some(process) = std::fs::read(directory.join("stat")).ok().and_then(|stat| parse_stat(id, &stat)) {
            children.entry(process.parent).or_default().push(process);
        }
    }
    let mut descendants = Vec::new();
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        for process in children.remove(&parent.as_raw_pid()).unwrap_or_default() {
            parents.push(process.id);
            descendants.push(process);
        }
    }
    descendants
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_cannot_forge_its_parent() {
        let id = Pid::from_raw(7).unwrap();
        assert_eq!(parse_stat(id, b"7 (\xff) S 1 1) S 42 43 44"), Some(Process { id, parent: 42, group: 43 }));
    }
}
