//! Validation errors that name the field and the fix, and parsing of request bodies into them.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// The maximum length of a name, id, key or cursor in a request.
pub const MAX_IDENTIFIER_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[error("{}{problem}", if field.is_empty() { String::new() } else { format!("{field}: ") })]
pub struct ValidationError {
    /// A path such as `triggers[0].project`; empty for the whole body.
    pub field: String,
    /// The cause and the fix.
    pub problem: String,
    /// Set by [`ValidationError::unknown_name`].
    #[serde(skip)]
    pub unknown_name: Option<Box<UnknownName>>,
}

/// A reference to something that does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownName {
    /// The kind of thing, such as `workflow`.
    pub noun: String,
    pub name: String,
}

impl ValidationError {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), unknown_name: None }
    }

    /// The error for a `value` that is not accepted. `hint` says which values are.
    pub fn rejected_value(field: &str, value: impl std::fmt::Display, hint: &str) -> Self {
        let value = super::text::to_single_line(&value.to_string(), MAX_QUOTED_VALUE_BYTES);
        Self::new(field, format!("{hint}; got `{value}`"))
    }

    /// Prefixes the field's path with `parent`.
    pub fn with_parent(self, parent: &str) -> Self {
        let field = if self.field.is_empty() { parent.to_owned() } else { format!("{parent}.{}", self.field) };
        Self { field, ..self }
    }

    /// The error for a `name` that is not among `known`, with a suggestion if one is similar.
    pub fn unknown_name<'a>(
        field: impl Into<String>,
        noun: &str,
        name: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> Self {
        let name = super::text::to_single_line(name, 100);
        let fix = find_closest_name(&name, known)
            .map_or("create it first".to_owned(), |closest_name| format!("did you mean `{closest_name}`?"));
        let error = Self::new(field, format!("there is no {noun} named `{name}`; {fix}"));
        Self { unknown_name: Some(Box::new(UnknownName { noun: noun.to_owned(), name })), ..error }
    }
}

/// Whether `text` has 1 to [`MAX_IDENTIFIER_BYTES`] bytes.
pub fn has_identifier_length(text: &str) -> bool {
    (1..=MAX_IDENTIFIER_BYTES).contains(&text.len())
}

/// Rejects a `value` that is longer than [`MAX_IDENTIFIER_BYTES`]. An absent or empty one is accepted.
pub fn require_identifier_length(field: &str, value: Option<&str>) -> Result<(), ValidationError> {
    let length = value.map_or(0, str::len);
    (length <= MAX_IDENTIFIER_BYTES).ok_or_else(|| {
        ValidationError::new(
            field,
            format!("is too long: it has {length} bytes, and the limit is {MAX_IDENTIFIER_BYTES}"),
        )
    })
}

pub fn require(condition: bool, field: impl Into<String>, problem: impl Into<String>) -> Result<(), ValidationError> {
    condition.ok_or_else(|| ValidationError::new(field, problem))
}

const MAX_QUOTED_VALUE_BYTES: usize = 100;

/// Like [`require`], and the error also quotes the rejected `value`.
pub fn require_value(
    is_valid: bool,
    field: &str,
    value: impl std::fmt::Display,
    hint: &str,
) -> Result<(), ValidationError> {
    is_valid.ok_or_else(|| ValidationError::rejected_value(field, value, hint))
}

/// Like [`require_value`], and accepts `None`.
pub fn require_optional_value<T: std::fmt::Display>(
    value: Option<T>,
    is_valid: impl FnOnce(&T) -> bool,
    field: &str,
    hint: &str,
) -> Result<(), ValidationError> {
    value.map_or(Ok(()), |value| require_value(is_valid(&value), field, value, hint))
}

/// Rejects `text` if its stored size exceeds `max_bytes`.
pub fn require_max_bytes(max_bytes: usize, field: &str, text: Option<&str>) -> Result<(), ValidationError> {
    let size = text.map_or(0, super::text::stored_len);
    require(size <= max_bytes, field, format!("is {size} bytes long; the limit is {max_bytes}"))
}

/// The name in `known` that `name` is most likely a typo of.
pub fn find_closest_name<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = known
        .map(|other| (strsim::jaro_winkler(&name, &other.to_lowercase()), other))
        .filter(|(score, _)| *score > 0.84);
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// Deserialises a request body. An error names the invalid field.
pub fn parse<T: DeserializeOwned>(value: Value) -> Result<T, ValidationError> {
    require(value.is_object(), "", "the body must be a JSON object")?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        let path = path.trim_start_matches('.');
        let message = super::text::to_single_line(&error.inner().to_string(), 1000);
        let type_descriptions = [
            ("u32", "a whole number, 0 or more"),
            ("u64", "a whole number"),
            ("i32", "a whole number"),
            ("f64", "a number"),
        ];
        let message = type_descriptions.into_iter().fold(message, |message, (type_name, description)| {
            message.replace(&format!("expected {type_name}"), &format!("expected {description}"))
        });
        // serde puts the offending name first between backticks, and the accepted ones after it.
        let mut quoted = message.split('`').skip(1).step_by(2);
        let first = quoted.next().unwrap_or_default();
        if message.starts_with("missing field") {
            let missing = ValidationError::new(first, "is required");
            return if path.is_empty() { missing } else { missing.with_parent(path) };
        }
        match find_closest_name(first, quoted).filter(|_| message.starts_with("unknown")) {
            Some(closest_name) => ValidationError::new(path, format!("{message}; did you mean `{closest_name}`?")),
            None => ValidationError::new(path, message),
        }
    })
}
