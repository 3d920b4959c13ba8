//! Lenient access to providers' JSON: a field that is missing, null or of another type reads as empty.

use beckon_domain::Time;
use beckon_domain::ticket::Named;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::oversized;

pub trait JsonExt {
    fn str_or_empty(&self) -> &str;
    fn array_or_empty(&self) -> &[Value];
    /// A string or a number, as a string. Any other value is empty.
    fn scalar_to_string(&self) -> String;
    fn parse_time(&self) -> Option<Time>;
    /// Ids are used in storage keys and URL paths, so [`is_valid_id`] must hold. `field` names the value in the error.
    fn parse_id(&self, field: &str) -> Result<String, String>;

    /// Like [`Self::parse_id`], for an optional id.
    fn to_valid_id(&self) -> Option<String> {
        Some(self.scalar_to_string()).filter(|id| is_valid_id(id))
    }

    /// The non-empty values of `field` in an array of objects. An item that is a string is used as it is.
    fn collect_field(&self, field: &str) -> Vec<String> {
        let values = self
            .array_or_empty()
            .iter()
            .map(|item| item.as_str().map_or_else(|| item[field].scalar_to_string(), str::to_owned));
        values.filter(|name| !name.is_empty()).collect()
    }
}

impl JsonExt for Value {
    fn str_or_empty(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn array_or_empty(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn scalar_to_string(&self) -> String {
        if self.is_number() { self.to_string() } else { self.str_or_empty().to_owned() }
    }

    fn parse_time(&self) -> Option<Time> {
        // GitLab also writes `2015-05-17 18:21:36 UTC` and `… +0200`.
        self.as_str()?.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-").parse().ok()
    }

    fn parse_id(&self, field: &str) -> Result<String, String> {
        self.to_valid_id()
            .ok_or_else(|| format!("{field} is missing or is not an id (1 to 128 letters, digits, `-` or `_`)"))
    }
}

pub fn is_valid_id(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

/// Parses a webhook body, dropping unused fields first if the parsed tree would exceed the memory limit.
pub fn parse_webhook_body(body: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(&oversized::reduce_webhook(body)?).map_err(|error| error.to_string())
}

/// Parses a provider's response. Fails if the parsed tree would exceed the memory limit.
pub fn parse_response<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    oversized::check_tree_size(body)?;
    serde_json::from_slice(body).map_err(|error| error.to_string())
}

/// `None` if `json` has no `id`. The first of `name_fields` that is set becomes the name, and the others aliases.
pub fn parse_named(json: &Value, name_fields: &[&str]) -> Option<Named> {
    let id = json["id"].scalar_to_string();
    let mut names = name_fields.iter().map(|field| json[field].scalar_to_string()).filter(|name| !name.is_empty());
    (!id.is_empty()).then(|| Named { name: names.next().unwrap_or_else(|| id.clone()), id, aliases: names.collect() })
}
