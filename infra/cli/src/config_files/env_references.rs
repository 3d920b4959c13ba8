//! Resolves `${env:NAME}` in a connection's fields. Only the CLI does this, never the server.

use anyhow::{Result, ensure};
use beckon_domain::ValidationError;
use beckon_domain::authoring::config_file::{SECRET_FIELDS, parse_env_reference};
use beckon_domain::util::validation::require;
use serde_json::{Value, json};

/// A connection's `field` whose value is `${env:variable}`.
pub struct EnvReference {
    field: String,
    variable: String,
}

impl EnvReference {
    pub fn is_variable_set(&self) -> bool {
        std::env::var_os(&self.variable).is_some()
    }

    /// Replaces the reference in `body` with the variable's value, and records the variable's name in `from_env`.
    pub fn resolve(&self, body: &mut Value) -> Result<(), ValidationError> {
        let Self { field, variable } = self;
        let value =
            std::env::var(variable).map_err(|_| ValidationError::new(field, format!("{variable} is not set")))?;
        require(!value.trim().is_empty(), field, format!("{variable} is empty"))?;
        if !body["from_env"].is_object() {
            body["from_env"] = json!({});
        }
        body[field] = value.into();
        body["from_env"][field] = variable.as_str().into();
        Ok(())
    }
}

pub fn list_env_references(body: &Value) -> Vec<EnvReference> {
    let to_reference = |(field, value): (&String, &Value)| {
        Some(EnvReference { field: field.clone(), variable: parse_env_reference(value)?.to_owned() })
    };
    body.as_object().into_iter().flatten().filter_map(to_reference).collect()
}

/// A reference whose variable is not set is left in place, so that `plan` works without it.
pub fn resolve_non_secret_references(body: &mut Value) {
    for reference in list_env_references(body) {
        if !SECRET_FIELDS.contains(&reference.field.as_str()) {
            let _ = reference.resolve(body);
        }
    }
}

/// Fails if a secret field has a literal value, or if a variable is not set.
pub fn resolve_all_references(body: &mut Value) -> Result<()> {
    for field in SECRET_FIELDS {
        let is_literal = !body[field].is_null() && parse_env_reference(&body[field]).is_none();
        ensure!(!is_literal, "{field}: keep secrets out of files; write ${{env:NAME}}");
    }
    for reference in list_env_references(body) {
        reference.resolve(body)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cargo sets this variable for tests.
    const PACKAGE_REFERENCE: &str = "${env:CARGO_PKG_NAME}";

    #[test]
    fn secrets_and_unset_variables_stay_as_references_for_a_plan() {
        let unset_reference = "${env:BECKON_UNSET_IN_TESTS}";
        let mut body = json!({"url": PACKAGE_REFERENCE, "token": PACKAGE_REFERENCE, "email": unset_reference});
        resolve_non_secret_references(&mut body);
        let expected = json!({
            "url": "beckon",
            "token": PACKAGE_REFERENCE,
            "email": unset_reference,
            "from_env": {"url": "CARGO_PKG_NAME"},
        });
        assert_eq!(body, expected);
    }

    #[test]
    fn a_literal_secret_is_rejected_without_being_quoted() {
        let message = resolve_all_references(&mut json!({"token": "hunter2"})).unwrap_err().to_string();
        assert!(message.starts_with("token: ") && !message.contains("hunter2"), "{message}");
    }
}
