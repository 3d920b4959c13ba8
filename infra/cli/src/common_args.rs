//! Arguments and argument parsers that several commands share.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use beckon_api_types::common::ListQuery;
use beckon_api_types::playbooks::PlaybookRequest;
use beckon_domain::util::config_values::{Inputs, Scalar};
use beckon_domain::util::validation;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

#[derive(Args)]
pub struct Pagination {
    /// Maximum number of items
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// Continue from the cursor that an earlier list printed
    #[arg(long)]
    pub cursor: Option<String>,
    /// Show only the items that contain all of these words
    pub words: Vec<String>,
}

impl Pagination {
    pub const UNLIMITED: Self = Self { limit: u32::MAX, cursor: None, words: Vec::new() };

    /// Every item that contains all of `words`.
    pub fn from_words(words: Vec<String>) -> Self {
        Self { words, ..Self::UNLIMITED }
    }
}

#[derive(Args)]
pub struct ListFilters {
    /// Filter by rule name
    #[arg(long)]
    rule: Option<String>,
    /// Filter by state
    #[arg(long)]
    state: Option<String>,
    /// Filter by ticket key
    #[arg(long)]
    ticket: Option<String>,
    #[command(flatten)]
    pub pagination: Pagination,
}

impl ListFilters {
    pub fn to_query(&self) -> ListQuery {
        ListQuery {
            rule: self.rule.clone(),
            state: self.state.clone(),
            ticket: self.ticket.clone(),
            ..ListQuery::default()
        }
    }
}

#[derive(Args)]
pub struct StartOptions {
    /// Ticket URL or key
    #[arg(long)]
    pub ticket: Option<String>,
    /// Value for one of the workflow's inputs; repeatable
    #[arg(long = "input", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    inputs: Vec<(String, String)>,
    /// Text to append to the prompt
    #[arg(long)]
    pub hint: Option<String>,
    /// Repeating the command with the same key starts no new work
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
}

impl StartOptions {
    pub fn to_inputs(&self) -> Inputs {
        self.inputs.iter().map(|(name, value)| (name.clone(), Scalar(value.clone()))).collect()
    }
}

#[derive(Args)]
pub struct PlaybookOptions {
    /// Ticket URL or key
    ticket: String,
    /// Playbook to run [default: the playbook that the ticket's type is routed to]
    #[arg(long)]
    playbook: Option<String>,
    /// Workspace to run in [default: the workspace that the ticket's project is linked to]
    #[arg(long)]
    workspace: Option<String>,
    /// Text to append to every prompt
    #[arg(long)]
    hint: Option<String>,
    /// Name of an effort tier
    #[arg(long)]
    effort: Option<String>,
    /// Do not update the ticket's status
    #[arg(long)]
    no_sync_status: bool,
    /// Skip the final job, which validates the acceptance criteria
    #[arg(long)]
    no_validate: bool,
    /// Repeating the command with the same key starts no new work
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
}

impl PlaybookOptions {
    pub fn to_request(&self) -> PlaybookRequest {
        PlaybookRequest {
            ticket: self.ticket.clone(),
            playbook: self.playbook.clone(),
            workspace: self.workspace.clone(),
            approval: None,
            sync_status: Some(!self.no_sync_status),
            validate: Some(!self.no_validate),
            hint: self.hint.clone(),
            effort: self.effort.clone(),
        }
    }
}

/// Splits `NAME=VALUE` at the first `=`.
pub fn parse_assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Validates a name or id for use as one segment of a URL path. A leading `#` is removed.
pub fn parse_name(text: &str) -> Result<&str> {
    let name = text.trim_start_matches('#');
    let is_allowed = |character: char| character.is_alphanumeric() || "-_.:".contains(character);
    ensure!(
        name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed),
        "`{name}` is not a name or an id; use lower-case letters, digits, `-`, `_` or `.`"
    );
    Ok(name)
}

/// Parses the id of a job, task, run, request or pull request. A leading `#` is removed.
pub fn parse_id<T: FromStr>(text: &str) -> Result<T> {
    text.trim_start_matches('#').parse().map_err(|_| anyhow!("`{text}` is not an id; expected a number such as 12"))
}

/// Converts the `value` of the option `flag` to the API's type, with the error message that the API would give.
pub fn parse_option<T: DeserializeOwned>(flag: &str, value: Option<impl Serialize>) -> Result<Option<T>> {
    let mut fields: BTreeMap<String, Option<T>> = validation::parse(json!({flag: value}))?;
    Ok(fields.remove(flag).flatten())
}

/// A clap parser that accepts only `names`, which are serialized variants of `T`.
pub fn build_enum_parser<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value::<T>(name.into()))
}

#[cfg(test)]
mod tests {
    use beckon_domain::id::JobId;
    use beckon_domain::playbook::task::TaskState;

    use super::*;

    #[test]
    fn an_assignment_splits_at_the_first_equals_sign() {
        assert_eq!(parse_assignment(" when = a=b").unwrap(), ("when".to_owned(), " a=b".to_owned()));
        assert!(parse_assignment("when").is_err());
    }

    #[test]
    fn a_name_cannot_change_the_url_path() {
        assert_eq!(parse_name("agent:builder-1").unwrap(), "agent:builder-1");
        for name in ["", "..", "../rules/bugs", "a/b", "a?b", "a%2Fb", "a b"] {
            assert!(parse_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn an_id_is_a_number_with_an_optional_hash_sign() {
        assert_eq!(parse_id::<JobId>("#12").unwrap().to_string(), "12");
        assert!(parse_id::<JobId>("ENG-12").unwrap_err().to_string().contains("`ENG-12`"));
    }

    #[test]
    fn an_invalid_option_is_reported_with_its_flag_and_value() {
        assert_eq!(parse_option("--state", Some("waiting")).unwrap(), Some(TaskState::Waiting));
        assert_eq!(parse_option::<TaskState>("--state", None::<&str>).unwrap(), None);
        let message = parse_option::<TaskState>("--state", Some("wating")).unwrap_err().to_string();
        assert!(message.starts_with("--state: ") && message.contains("wating"), "{message}");
    }
}
