//! A named pipe that an agent writes a line to as soon as it starts.

use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe::{OpenOptions, Receiver};

const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct AgentPipe {
    path: String,
    lines: Lines<BufReader<Receiver>>,
    _directory: TempDir,
}

impl AgentPipe {
    pub fn create() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("started").display().to_string();
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let receiver = OpenOptions::new().read_write(true).open_receiver(&path).unwrap();
        Self { path, lines: BufReader::new(receiver).lines(), _directory: directory }
    }

    pub fn get_path(&self) -> &str {
        &self.path
    }

    pub async fn wait_for_start(&mut self) {
        let line = tokio::time::timeout(START_TIMEOUT, self.lines.next_line()).await;
        line.expect("an agent starts within 60 seconds").unwrap();
    }
}
