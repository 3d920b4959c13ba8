//! `beckon state`: a rule's key-value state, with an admin's token and `--rule`, or with a job's token.

use anyhow::Result;
use beckon_api_types::rules::{SetStateRequest, StateEntryView};
use clap::{Args, Subcommand};
use serde_json::Value;

use crate::api_context::ApiContext;
use crate::common_args::{Pagination, parse_name};
use crate::global_options::GlobalOptions;
use crate::output::cells::format_json;
use crate::output::table::Column;

const COLUMNS: &[Column<StateEntryView>] = &[
    Column::text("KEY", |entry| entry.key.clone()),
    Column::text("VERSION", |entry| entry.version.to_string()),
    Column::time("UPDATED", |entry| Some(entry.updated_at)),
    Column::text("VALUE", |entry| format_json(&entry.value)),
];

#[derive(Args)]
pub struct StateArgs {
    /// Rule whose state to access [default: the rule that started the current job]
    #[arg(long, global = true)]
    rule: Option<String>,
    #[command(subcommand)]
    command: StateCommand,
}

#[derive(Subcommand)]
enum StateCommand {
    /// List all keys
    List,
    /// Print a value; with --json, also its version
    Get { key: String },
    /// Set a value, which is parsed as JSON if possible and is otherwise a string
    Set {
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
        /// Fail unless the key has this version; 0 means that the key is not set
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
    },
    /// Delete a key
    Delete {
        key: String,
        /// Fail unless the key has this version
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
    },
}

pub async fn run(options: &GlobalOptions, StateArgs { rule, command }: StateArgs) -> Result<()> {
    let api = if rule.is_some() { ApiContext::new(options)? } else { ApiContext::for_current_job(options)? };
    let client = &api.client;
    let rule = rule.as_deref().map(parse_name).transpose()?;
    match command {
        StateCommand::List => {
            let call = match rule {
                Some(rule) => client.list_rule_state(rule),
                None => client.list_job_rule_state(),
            };
            api.print_list(call, COLUMNS, Pagination::UNLIMITED).await
        }
        StateCommand::Get { key } => {
            let call = match rule {
                Some(rule) => client.get_rule_state(rule, parse_name(&key)?),
                None => client.get_job_rule_state(parse_name(&key)?),
            };
            api.send_and_print(call, |entry| format_value(&entry.value)).await
        }
        StateCommand::Set { key, value, if_version } => {
            let request = SetStateRequest { value: parse_value(&value) };
            let call = match rule {
                Some(rule) => client.set_rule_state(rule, parse_name(&key)?, &request),
                None => client.set_job_rule_state(parse_name(&key)?, &request),
            };
            api.send_and_print(call.with_if_match(if_version), |entry| {
                format!("Set {key} (version {}).", entry.version)
            })
            .await
        }
        StateCommand::Delete { key, if_version } => {
            let call = match rule {
                Some(rule) => client.delete_rule_state(rule, parse_name(&key)?),
                None => client.delete_job_rule_state(parse_name(&key)?),
            };
            api.send_and_print(call.with_if_match(if_version), |()| format!("Deleted {key}.")).await
        }
    }
}

/// Text that would lose digits as a number, such as `1.10`, stays a string.
fn parse_value(text: &str) -> Value {
    match serde_json::from_str::<Value>(text) {
        Ok(value) if !value.is_f64() || value.to_string().as_str() == text.trim() => value,
        _ => text.into(),
    }
}

/// A string is printed without quotes.
fn format_value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_printed_as_it_was_set() {
        for (text, expected) in [
            ("1.5", json!(1.5)),
            ("1.10", json!("1.10")),
            ("123456789012345678901234567890", json!("123456789012345678901234567890")),
            ("-3", json!(-3)),
            (r#"{"seen":[1]}"#, json!({"seen": [1]})),
            ("ENG-1", json!("ENG-1")),
        ] {
            assert_eq!(parse_value(text), expected);
            assert_eq!(format_value(&expected), text);
        }
    }
}
