//! Buffering a job's transcript for upload, with secrets masked.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use beckon_api_types::runner::{Renewal, TranscriptChunk};
use beckon_domain::job::JobResult;
use beckon_domain::util::secret_detection::TOKEN_PREFIX_PATTERN;
use regex::Regex;
use serde_json::Value;

use crate::lease_client::LeaseClient;

const MASK: &str = "[secret]";
/// For each attempt.
const MAX_TRANSCRIPT_BYTES: usize = 10 << 20;
/// A shorter secret would mask ordinary words.
const MIN_SECRET_BYTES: usize = 8;
/// The shortest token that [`SECRET_PATTERN`] matches.
const MIN_TOKEN_BYTES: usize = 20;
const PERIODIC_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// The tokens of well-known services, and PEM private keys.
static SECRET_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let tokens = format!(r"(?-u:\b(?:{TOKEN_PREFIX_PATTERN})[A-Za-z0-9_.-]{{16,}})");
    Regex::new(&format!(r"{tokens}|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*")).expect("the pattern is valid")
});

#[derive(Default)]
pub struct Transcript {
    secrets: RefCell<Vec<String>>,
    unsent: RefCell<String>,
    written_bytes: Cell<usize>,
    sent_part_count: Cell<u32>,
}

impl Transcript {
    /// Each line of `secret` is masked separately, because output is read line by line.
    pub fn add_secret(&self, secret: &str) {
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_BYTES);
        self.secrets.borrow_mut().extend(lines.map(str::to_owned));
    }

    pub fn contains_secret(&self, text: &str) -> bool {
        self.secrets.borrow().iter().any(|secret| text.contains(secret))
    }

    fn mask_text(&self, text: &str) -> String {
        let text = self.secrets.borrow().iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK));
        // The pattern is slow to compile, and most short outputs cannot contain a token.
        if text.split_whitespace().any(|word| word.len() >= MIN_TOKEN_BYTES) || text.contains("-----") {
            SECRET_PATTERN.replace_all(&text, MASK).into()
        } else {
            text
        }
    }

    pub fn mask_result(&self, result: JobResult) -> JobResult {
        let mut value = serde_json::json!(result);
        self.mask_value(&mut value);
        serde_json::from_value(value).expect("only free text was changed")
    }

    fn mask_value(&self, value: &mut Value) {
        const ENUM_FIELDS: [&str; 3] = ["verdict", "outcome", "kind"];
        match value {
            Value::String(text) => *text = self.mask_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(fields) => {
                for (_, field) in fields.iter_mut().filter(|(name, _)| !ENUM_FIELDS.contains(&name.as_str())) {
                    self.mask_value(field);
                }
            }
            _ => {}
        }
    }

    pub fn append(&self, lines: &str) {
        let is_full = || self.written_bytes.get() > MAX_TRANSCRIPT_BYTES;
        if lines.is_empty() || is_full() {
            return;
        }
        self.written_bytes.update(|total| total + lines.len());
        let suffix = if is_full() { "\n[The rest is left out: a transcript holds 10 MiB.]\n" } else { "\n" };
        let masked = self.mask_text(lines.strip_suffix('\n').unwrap_or(lines));
        self.unsent.borrow_mut().extend([masked.as_str(), suffix]);
    }

    /// Text that the server does not accept within `retry_timeout` stays buffered for the next flush.
    pub async fn flush(&self, lease_client: LeaseClient<'_>, retry_timeout: Duration) {
        while !self.unsent.borrow().is_empty() && self.sent_part_count.get() < TranscriptChunk::MAX_PARTS {
            let length = self.unsent.borrow().floor_char_boundary(TranscriptChunk::MAX_BYTES);
            let text = self.unsent.borrow()[..length].to_owned();
            let chunk = TranscriptChunk { epoch: lease_client.epoch, part: self.sent_part_count.get(), text };
            if lease_client.append_transcript(&chunk, retry_timeout).await.is_err() {
                return;
            }
            self.unsent.borrow_mut().drain(..length);
            self.sent_part_count.set(chunk.part + 1);
        }
    }

    pub async fn flush_periodically(&self, lease_client: LeaseClient<'_>, renewal: Renewal) -> Infallible {
        let interval = (Duration::from_secs(renewal.heartbeat_seconds) / 6).max(Duration::from_secs(1));
        loop {
            tokio::time::sleep(interval).await;
            self.flush(lease_client, PERIODIC_FLUSH_TIMEOUT).await;
        }
    }
}
