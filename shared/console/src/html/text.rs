//! Formats API values as plain text for display.

use serde::Serialize;
use serde_json::Value;

const SPECIAL_SPELLINGS: [&str; 10] =
    ["GitHub", "GitLab", "EventBridge", "OpenAI", "OIDC", "PR", "URL", "API", "ID", "OK"];

pub fn capitalize(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

/// Formats an identifier such as `issue_created` as "Issue created".
pub fn format_label(identifier: &str) -> String {
    let mut words = Vec::new();
    for word in identifier.split('_') {
        words.push(SPECIAL_SPELLINGS.into_iter().find(|spelling| spelling.to_lowercase() == word).unwrap_or(word));
    }
    capitalize(&words.join(" "))
}

/// The API's messages quote identifiers in backticks, for terminals.
pub fn strip_backticks(message: &str) -> String {
    message.replace('`', "")
}

/// Amounts under a cent get four decimals.
pub fn format_dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.01 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// Formats the JSON form of `value` on one line, without quotes or brackets.
pub fn format_inline(value: &impl Serialize) -> String {
    format_json(&serde_json::to_value(value).unwrap_or_default())
}

fn format_json(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(format_json)).join(", "),
        Value::Object(fields) => {
            Vec::from_iter(fields.iter().map(|(name, field)| format!("{name}: {}", format_json(field)))).join(", ")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_the_spelling_of_brands_and_acronyms() {
        assert_eq!(
            ["issue_created", "github", "api_url", "prompt"].map(format_label),
            ["Issue created", "GitHub", "API URL", "Prompt"]
        );
    }

    #[test]
    fn an_amount_under_a_cent_is_not_rounded_to_zero() {
        assert_eq!([0.0, 0.0042, 1.5].map(format_dollars), ["$0.00", "$0.0042", "$1.50"]);
    }
}
