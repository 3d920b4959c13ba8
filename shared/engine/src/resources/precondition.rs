//! The `If-Match` precondition of a write, which prevents lost updates.

use beckon_domain::util::text;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default)]
pub enum Precondition {
    #[default]
    None,
    Exists,
    /// Version 0 requires that the resource does not exist.
    Version(u64),
}

impl Precondition {
    /// `current_version` is `None` if the resource does not exist. `resource_type` and `name` are for the error.
    pub(crate) fn check(self, resource_type: &str, name: &str, current_version: Option<u64>) -> Result<()> {
        let problem = match (self, current_version) {
            (Self::None, _) | (Self::Exists, Some(_)) => return Ok(()),
            (Self::Version(expected), _) if expected == current_version.unwrap_or(0) => return Ok(()),
            (Self::Version(expected), Some(version)) => {
                format!("is now at version {version}, but `If-Match` is {expected}; read it again")
            }
            (_, None) => "no longer exists, but `If-Match` requires it".to_owned(),
        };
        Err(Error::PreconditionFailed(format!("{resource_type} `{}` {problem}", text::to_single_line(name, 100))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_compares_the_expected_version_with_the_current_one() {
        for (precondition, current_version, is_met) in [
            (Precondition::None, None, true),
            (Precondition::Exists, Some(3), true),
            (Precondition::Exists, None, false),
            (Precondition::Version(0), None, true),
            (Precondition::Version(0), Some(1), false),
            (Precondition::Version(3), Some(3), true),
            (Precondition::Version(3), None, false),
        ] {
            let result = precondition.check("rule", "bugs", current_version);
            assert_eq!(result.is_ok(), is_met, "{precondition:?} with {current_version:?}");
        }
        let message = Precondition::Version(2).check("rule", "bugs", Some(3)).unwrap_err().to_string();
        assert_eq!(message, "rule `bugs` is now at version 3, but `If-Match` is 2; read it again");
    }
}
