//! Building a job's result from a command's output, an agent's last message or the `BECKON_RESULT` file.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use beckon_domain::job::{JobResult, OutputKind, Verdict};
use beckon_domain::util::json::build_object_schema;
use beckon_domain::util::validation::parse;
use rustix::fs::{Mode, OFlags};
use serde_json::{Value, json};

use crate::util::{get_tail, remove_path};

/// How much of the end of a command's output becomes its summary.
pub const MAX_SUMMARY_BYTES: usize = 8 * 1024;
const MAX_RESULT_BYTES: u64 = 16 << 20;

/// A result with `output` as its summary. It has failed if there is a `failure_reason`, which is appended.
pub fn result_from_output(output: &str, failure_reason: Option<impl Display>) -> JobResult {
    match failure_reason {
        None => JobResult::new(Verdict::Succeeded, output),
        Some(reason) => JobResult::new(Verdict::Failed, format!("{}\n\n{reason}", output.trim_end()).trim()),
    }
}

/// The last JSON object in `message` that has a `verdict`, ignoring any prose or code fence around it.
pub fn find_last_result_object(message: &str) -> Option<Value> {
    let message = get_tail(message, 1 << 20);
    let parse_at = |(index, _)| serde_json::Deserializer::from_str(&message[index..]).into_iter::<Value>().next()?.ok();
    message.rmatch_indices('{').take(1000).filter_map(parse_at).find(|value| value.get("verdict").is_some())
}

/// Reads and removes the result file, if there is one. A symlink is rejected: its target may be hidden from the job.
pub fn take_result_file(path: &Path) -> Result<Option<Value>> {
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let opened = rustix::fs::open(path, OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    remove_path(path)?;
    let mut file = std::fs::File::from(opened.context("it is a symlink, or not readable")?);
    let metadata = file.metadata()?;
    ensure!(metadata.len() <= MAX_RESULT_BYTES && metadata.is_file(), "it is over 16 MiB, or not a file");
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Some(serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?))
}

/// Validates `json` as a result. A missing `verdict` or `summary` is taken from `defaults`.
pub fn parse_result(json: Value, defaults: &JobResult) -> Result<JobResult> {
    let Value::Object(mut fields) = json else { bail!("it must hold a JSON object") };
    fields.retain(|_, value| !value.is_null());
    let outputs = fields.get_mut("outputs").and_then(Value::as_array_mut).into_iter().flatten();
    outputs.filter_map(Value::as_object_mut).for_each(|output| output.retain(|_, value| !value.is_null()));
    let verdict = if fields.contains_key("question") { Verdict::NeedsInput } else { defaults.verdict };
    fields.entry("verdict").or_insert(json!(verdict));
    fields.entry("summary").or_insert(defaults.summary.as_str().into());
    Ok(parse::<JobResult>(fields.into())?.normalize()?)
}

/// A strict schema requires every field, so the optional ones are nullable.
pub fn build_result_schema() -> Value {
    let optional_text = json!({"type": ["string", "null"]});
    let text_list = json!({"type": "array", "items": {"type": "string"}});
    let output = build_object_schema(json!({
        "kind": {"type": "string", "enum": OutputKind::ALL},
        "title": optional_text,
        "body": optional_text,
        "cause": optional_text,
        "checks": text_list,
        "status": optional_text,
        "label": optional_text,
        "workflow": optional_text,
    }));
    let reply = build_object_schema(json!({"thread": {"type": "string"}, "body": {"type": "string"}}));
    build_object_schema(json!({
        "verdict": {"type": "string", "enum": Verdict::ALL},
        "summary": {"type": "string"},
        "confidence": {"type": "number"},
        "findings": text_list,
        "files": text_list,
        "next": optional_text,
        "question": optional_text,
        "outputs": {"type": "array", "items": output},
        "replies": {"type": "array", "items": reply},
        "outcome": {"type": ["string", "null"], "enum": ["no_action", "escalated", null]},
    }))
}
