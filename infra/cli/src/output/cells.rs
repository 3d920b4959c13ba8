//! Formats values for table cells. A missing value is an empty cell.

use std::fmt::Display;

use beckon_domain::ticket::TicketBrief;
use serde_json::Value;

pub fn format_optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// `true`, or an empty cell.
pub fn format_flag(is_set: bool) -> String {
    format_optional(is_set.then_some(true))
}

/// As in JSON, so that a whole amount has a decimal point.
pub fn format_cost(dollars: f64) -> String {
    Value::from(dollars).to_string()
}

pub fn format_ticket_key(ticket: Option<&TicketBrief>) -> String {
    format_optional(ticket.map(|ticket| &ticket.key))
}

pub fn format_ticket_summary(ticket: Option<&TicketBrief>) -> String {
    format_optional(ticket.map(|ticket| &ticket.summary))
}

/// Joins `values` with commas, without empty values and consecutive duplicates.
pub fn join_values(values: impl IntoIterator<Item = impl Display>) -> String {
    let mut texts: Vec<_> = values.into_iter().map(|value| value.to_string()).filter(|text| !text.is_empty()).collect();
    texts.dedup();
    texts.join(", ")
}

pub fn select_first_non_empty<const N: usize>(candidates: [Option<&str>; N]) -> String {
    format_optional(candidates.into_iter().flatten().find(|text| !text.is_empty()))
}

/// Formats arbitrary JSON on one line, without quotes or brackets.
pub fn format_json(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => join_values(items.iter().map(format_json)),
        Value::Object(fields) => {
            join_values(fields.iter().map(|(name, field)| format!("{name}: {}", format_json(field))))
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_omits_empty_values_and_consecutive_duplicates() {
        assert_eq!(join_values(["jira", "jira", "", "cron", "jira"]), "jira, cron, jira");
    }

    #[test]
    fn the_first_non_empty_candidate_is_selected() {
        assert_eq!(select_first_non_empty([None, Some(""), Some("waiting"), Some("note")]), "waiting");
        assert_eq!(select_first_non_empty([None]), "");
    }

    #[test]
    fn nested_json_is_formatted_on_one_line() {
        assert_eq!(format_json(&json!({"ids": [1, 2], "last": {"ok": true}})), "ids: 1, 2, last: ok: true");
    }
}
