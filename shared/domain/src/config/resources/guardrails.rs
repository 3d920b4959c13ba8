//! Guardrails: the checks that decide whether an agent's proposals are published or wait for review.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::util::config_values::Scalar;
use crate::util::glob::compile_globs;
use crate::util::validation::{ValidationError, require, require_max_bytes, require_optional_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewProfile {
    Quick,
    Incremental,
    Full,
    Security,
    ReleaseRisk,
    CrossRepoContract,
}

impl ReviewProfile {
    /// The minimum confidence at which proposals are published without review.
    pub fn get_confidence_threshold(self) -> f64 {
        match self {
            Self::Quick => 0.55,
            Self::Incremental => 0.65,
            Self::Full => 0.7,
            Self::CrossRepoContract => 0.75,
            Self::Security | Self::ReleaseRisk => 0.8,
        }
    }

    /// The instructions that are added to the agent's prompt.
    pub fn get_instructions(self) -> &'static str {
        match self {
            Self::Quick => "Make one quick pass. Report only what is plainly wrong, and skip matters of taste.",
            Self::Incremental => {
                "Look only at what has changed since the last review, and at whether its findings were dealt with."
            }
            Self::Full => {
                "Read the whole change with its callers and tests. Check edge cases and error paths by running the \
                 code where you can."
            }
            Self::Security => {
                "Follow untrusted input to where it is used. Check authorisation, injection, secrets and \
                 dependencies, and say for each finding how it could be reached."
            }
            Self::ReleaseRisk => {
                "Judge what could go wrong when this ships: migrations, defaults, compatibility, load, and whether \
                 it can be rolled back."
            }
            Self::CrossRepoContract => {
                "List each interface, schema and message that this changes, and check the other repositories that \
                 rely on it. Name those that you could not check."
            }
        }
    }
}

/// Options that a rule omits are taken from its workflow.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Guardrails {
    /// The minimum confidence for publishing without review. Defaults to the profile's, or else 0.65.
    pub confidence: Option<f64>,
    pub require_human: Option<bool>,
    /// A shell command that must succeed in the checkout after the agent ends, or `true` for the repository's tests.
    pub verify: Option<Scalar>,
    /// Glob patterns that every changed file must match.
    pub paths: Option<Vec<String>>,
    /// Workflows that may be proposed as follow-ups without a review.
    pub follow_ups: Option<Vec<String>>,
    pub profile: Option<ReviewProfile>,
}

impl Guardrails {
    pub fn with_defaults(self, defaults: Self) -> Self {
        Self {
            confidence: self.confidence.or(defaults.confidence),
            require_human: self.require_human.or(defaults.require_human),
            verify: self.verify.or(defaults.verify),
            paths: self.paths.or(defaults.paths),
            follow_ups: self.follow_ups.or(defaults.follow_ups),
            profile: self.profile.or(defaults.profile),
        }
    }

    pub fn get_confidence_threshold(&self) -> f64 {
        self.confidence.or(self.profile.map(ReviewProfile::get_confidence_threshold)).unwrap_or(0.65)
    }

    pub fn get_verify_command(&self) -> Option<&str> {
        self.verify.as_ref().map(|command| command.0.trim()).filter(|command| *command != "false")
    }

    pub fn validate(&self) -> Result<(), ValidationError> {
        require_max_bytes(8192, "", serde_json::to_string(self).ok().as_deref())?;
        require_optional_value(
            self.confidence,
            |confidence| (0.0..=1.0).contains(confidence),
            "confidence",
            "use 0 to 1",
        )?;
        require(self.get_verify_command() != Some(""), "verify", "give a command, or true for the repository's tests")?;
        compile_globs(self.paths.iter().flatten().map(String::as_str))
            .map(drop)
            .map_err(|problem| ValidationError::new("paths", problem))
    }
}
