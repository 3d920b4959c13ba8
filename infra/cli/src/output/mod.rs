//! Writes to stdout and stderr. Output includes text from tickets and agents, so control characters are removed.

pub mod cells;
pub mod table;

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Text,
    Json,
}

impl OutputFormat {
    pub fn is_json(self) -> bool {
        self == Self::Json
    }

    /// Prints either `result` as JSON, or `format_text()`.
    pub fn print_result(self, result: &impl Serialize, format_text: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Json => print_json(result),
            Self::Text => print_line(&format_text()),
        }
    }
}

/// Prints `text` with exactly one trailing newline.
pub fn print_line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout().lock(), "{}", sanitize_text(text.trim_end()))?)
}

/// Prints `text` without adding a newline.
pub fn print_text(text: &str) -> Result<()> {
    Ok(write!(io::stdout().lock(), "{}", sanitize_text(text))?)
}

/// Prints `value` indented, with the keys of each object sorted.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout().lock(), "{:#}", serde_json::to_value(value)?)?)
}

pub fn print_to_stderr(text: &str) {
    eprintln!("{}", sanitize_text(text.trim_end()));
}

/// Prints only if stderr is a terminal.
pub fn print_progress(text: &str) {
    if io::stderr().is_terminal() {
        eprintln!("{text}…");
    }
}

/// Replaces control characters other than newline and tab, so that `text` has no terminal escape sequences.
fn sanitize_text(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), " ")
}

pub fn format_yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string())
}

/// Formats `value` as YAML without null fields.
pub fn format_details(value: &Value) -> String {
    let mut value = value.clone();
    remove_null_fields(&mut value);
    format_yaml(&value)
}

/// Recurses into objects, but not into arrays.
fn remove_null_fields(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(remove_null_fields);
        fields.retain(|_, field| !field.is_null());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn terminal_escape_sequences_are_neutralized() {
        assert_eq!(sanitize_text("\u{1b}[2Ja\r\u{9b}b\n\tc"), " [2Ja  b\n\tc");
    }

    #[test]
    fn details_omit_null_fields_of_nested_objects() {
        let details = format_details(&json!({"note": null, "ticket": {"key": "ENG-1", "status": null}}));
        assert_eq!(details, "ticket:\n  key: ENG-1\n");
    }
}
