//! Reading a command's stdout and stderr line by line, and the handlers that interpret them.

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::execution::JobExecution;
use crate::execution::spend::Spend;
use crate::util::get_tail;

/// A longer line is passed to the handler in parts.
const MAX_LINE_BYTES: usize = 16 << 20;

/// Whether a command's output shows that its work is complete.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkStatus {
    Finished,
    Unfinished,
    /// Only the exit status can show it.
    Unknown,
}

/// Why a handler wants its command to be terminated.
pub enum StopRequest {
    /// The command has ended its work, and does not exit by itself.
    WorkEnded,
    SpendCapExceeded {
        max_cost: f64,
    },
}

/// Interprets a command's output.
pub trait OutputHandler {
    /// Receives complete lines of stdout, and returns the text for the transcript.
    fn handle_stdout(&mut self, lines: &str) -> String;

    /// Receives complete lines of stderr, and returns the text for the transcript.
    fn handle_stderr(&mut self, lines: &str) -> String {
        self.handle_stdout(lines)
    }

    /// Whether stderr is redirected to stdout, which preserves their order.
    fn merges_streams(&self) -> bool {
        true
    }

    /// The text to write to stdin now. If the first call returns `None`, stdin is the invocation's `input` instead.
    fn take_pending_input(&mut self) -> Option<String> {
        None
    }

    /// Whether the command is waiting for a tool, which suspends the idle timeout.
    fn is_busy(&self) -> bool {
        false
    }

    fn get_stop_request(&self) -> Option<StopRequest> {
        None
    }

    fn get_work_status(&self) -> WorkStatus {
        WorkStatus::Unknown
    }

    /// The command's spend according to its output so far.
    fn get_spend(&self) -> Spend {
        Spend::default()
    }
}

/// A handler that keeps at least the last `max_bytes` of the output.
pub struct OutputTail {
    pub text: String,
    max_bytes: usize,
}

impl OutputTail {
    pub fn new(max_bytes: usize) -> Self {
        Self { text: String::new(), max_bytes }
    }
}

impl OutputHandler for OutputTail {
    fn handle_stdout(&mut self, lines: &str) -> String {
        self.text.push_str(lines);
        if self.text.len() > 2 * self.max_bytes {
            self.text = get_tail(&self.text, self.max_bytes).to_owned();
        }
        lines.to_owned()
    }
}

/// Passes a command's output through its handler to the transcript and the spend meter.
pub(super) struct OutputPump<'a> {
    pub execution: &'a JobExecution<'a>,
    pub handler: &'a mut dyn OutputHandler,
    pub stdout: LineReader,
    pub stderr: LineReader,
}

impl OutputPump<'_> {
    pub fn is_open(&self) -> bool {
        self.stdout.is_open || self.stderr.is_open
    }

    /// It is cancel-safe.
    pub async fn read_next(&mut self) {
        let text = tokio::select! {
            lines = self.stdout.read_lines(), if self.stdout.is_open => self.handler.handle_stdout(&lines),
            lines = self.stderr.read_lines(), if self.stderr.is_open => self.handler.handle_stderr(&lines),
            else => return,
        };
        self.execution.transcript.append(&text);
        self.execution.spend.update_last(self.handler.get_spend());
    }

    pub async fn read_to_end(&mut self) {
        while self.is_open() {
            self.read_next().await;
        }
    }
}

pub(super) struct LineReader {
    pipe: Receiver,
    buffer: Vec<u8>,
    is_open: bool,
}

impl LineReader {
    pub fn new(pipe: std::io::PipeReader) -> Result<Self> {
        Ok(Self { pipe: Receiver::from_owned_fd(pipe.into())?, buffer: Vec::new(), is_open: true })
    }

    /// The lines that one read completes, which may be none.
    async fn read_lines(&mut self) -> String {
        self.buffer.reserve(64 * 1024);
        let previous_length = self.buffer.len();
        self.is_open = matches!(self.pipe.read_buf(&mut self.buffer).await, Ok(1..));
        let end = if self.is_open && self.buffer.len() < MAX_LINE_BYTES {
            let last_newline = self.buffer[previous_length..].iter().rposition(|byte| *byte == b'\n');
            last_newline.map_or(0, |index| previous_length + index + 1)
        } else {
            self.buffer.len()
        };
        String::from_utf8_lossy(self.buffer.drain(..end).as_slice()).into()
    }
}
