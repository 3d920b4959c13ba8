//! The syntax of a path into a JSON payload: dotted names and indices, or a JSON pointer.

use super::validation::{ValidationError, require};

const MAX_PATH_BYTES: usize = 200;

/// `field` is the configuration field that holds `path`.
pub fn validate_path(field: &str, path: &str) -> Result<(), ValidationError> {
    let is_dotted =
        path.split('.').all(|name| !name.is_empty()) && !path.contains(['[', '{']) && !path.starts_with("$.");
    let is_valid = path.len() <= MAX_PATH_BYTES && (is_dotted || path.starts_with('/'));
    require(is_valid, field, "write a path as names and indices joined by dots, such as alerts.0.status")
}
