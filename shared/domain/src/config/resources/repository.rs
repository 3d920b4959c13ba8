//! A workspace's repositories, and what Beckon does about the pull requests that it opens in them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::validate_name;
use crate::event::{Actor, Membership};
use crate::providers::TrustLevel;
use crate::ticket::Ticket;
use crate::util::config_values::Scalar;
use crate::util::text;
use crate::util::validation::{ValidationError, require, require_max_bytes, require_optional_value, require_value};

const MAX_SETUP_BYTES: usize = 4096;
const MAX_LIST_LENGTH: usize = 50;
const MAX_ATTEMPTS_LIMIT: u32 = 20;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RepositoryLink {
    /// The code host connection. If omitted, a repository of this name on any code host matches.
    pub connection: Option<String>,
    /// Such as `acme/shop`.
    pub name: String,
    /// The branch that work starts from and pull requests target. Defaults to the repository's default branch.
    pub base_branch: Option<Scalar>,
    /// A shell command that runs in each new checkout, before the agent.
    pub setup: Option<Scalar>,
    /// A ticket with one of these labels is worked in this repository.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Scalar>,
    /// A ticket with one of these components is worked in this repository.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Scalar>,
}

impl RepositoryLink {
    pub fn get_base_branch(&self) -> Option<&str> {
        self.base_branch.as_ref().map(|branch| branch.0.as_str())
    }

    /// Whether a label or a component of `ticket` selects it. A pull request or a branch selects no other repository.
    pub(super) fn is_selected_by(&self, ticket: &Ticket) -> bool {
        let overlaps = |expected: &[Scalar], actual: &[String]| {
            expected.iter().any(|expected| actual.iter().any(|name| text::eq_ignore_case(expected.0.trim(), name)))
        };
        ticket.code.is_none()
            && (overlaps(&self.labels, &ticket.labels) || overlaps(&self.components, &ticket.components))
    }

    /// Whether `ticket` is an issue, a pull request or a branch of this repository.
    pub fn contains_ticket(&self, ticket: &Ticket) -> bool {
        ticket.source.is_code_host() && ticket.project.as_ref().is_some_and(|project| project.matches_name(&self.name))
    }

    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        if let Some(connection) = &self.connection {
            validate_name("connection", connection)?;
        }
        let is_valid_name =
            (1..=200).contains(&self.name.len()) && !self.name.contains(|c: char| c.is_whitespace() || c.is_control());
        require(is_valid_name, "name", "give a name such as acme/shop")?;
        let has_owner = self.connection.is_none() || self.name.contains('/');
        require_value(has_owner, "name", &self.name, "give the name with its owner, such as acme/shop")?;
        require_optional_value(
            self.get_base_branch(),
            |branch| is_branch_name(branch),
            "base_branch",
            "give a branch name such as develop",
        )?;
        let setup = self.setup.as_ref().map(|command| command.0.trim());
        require(setup != Some(""), "setup", "is empty; give a shell command, or omit it")?;
        require_max_bytes(MAX_SETUP_BYTES, "setup", setup)?;
        validate_names("labels", &self.labels)?;
        validate_names("components", &self.components)
    }
}

/// The rules of `git check-ref-format --branch`.
fn is_branch_name(name: &str) -> bool {
    let is_valid_segment =
        |segment: &str| !(segment.is_empty() || segment.starts_with('.') || segment.ends_with(".lock"));
    name.len() <= 250
        && !matches!(name, "@" | "HEAD")
        && !name.starts_with('-')
        && !name.ends_with('.')
        && !name.contains("..")
        && !name.contains("@{")
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && name.split('/').all(is_valid_segment)
}

fn validate_names(field: &str, names: &[Scalar]) -> Result<(), ValidationError> {
    require(
        names.len() <= MAX_LIST_LENGTH,
        field,
        format!("has {} items; the limit is {MAX_LIST_LENGTH}", names.len()),
    )?;
    require(names.iter().all(|name| (1..=250).contains(&name.0.trim().len())), field, "each name needs 1 to 250 bytes")
}

/// The follow-up jobs that make Beckon's pull requests mergeable.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequestPolicy {
    /// Runs `fix-checks` when checks fail. True unless set.
    pub fix_checks: Option<bool>,
    /// Runs `address-review` when a review asks for changes. True unless set.
    pub address_reviews: Option<bool>,
    /// Runs `resolve-conflicts` when the base branch conflicts. True unless set.
    pub resolve_conflicts: Option<bool>,
    /// How many automatic follow-ups may run in a row before a person is needed. 3 unless set.
    pub max_attempts: Option<u32>,
    /// The minimum trust level of a reviewer who can cause a follow-up. `collaborator` unless set.
    pub min_author: Option<TrustLevel>,
    /// Bots whose reviews can cause a follow-up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bots: Vec<Scalar>,
}

impl PullRequestPolicy {
    pub fn fixes_checks(&self) -> bool {
        self.fix_checks != Some(false)
    }

    pub fn addresses_reviews(&self) -> bool {
        self.address_reviews != Some(false)
    }

    pub fn resolves_conflicts(&self) -> bool {
        self.resolve_conflicts != Some(false)
    }

    pub fn get_max_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(3)
    }

    /// Whether the reviews and comments of `reviewer` reach the agent.
    pub fn trusts_reviewer(&self, reviewer: &Actor) -> bool {
        if reviewer.membership == Membership::Bot {
            let is_listed = |login: &str| {
                self.bots.iter().any(|bot| text::eq_ignore_case(bot.0.trim().trim_end_matches("[bot]"), login))
            };
            return reviewer.account.list_logins().any(is_listed);
        }
        reviewer.trust_level.unwrap_or(TrustLevel::Anyone) >= self.min_author.unwrap_or(TrustLevel::Collaborator)
    }

    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        let is_in_range = |max_attempts: &u32| *max_attempts <= MAX_ATTEMPTS_LIMIT;
        require_optional_value(
            self.max_attempts,
            is_in_range,
            "max_attempts",
            &format!("use 0 to {MAX_ATTEMPTS_LIMIT}"),
        )?;
        validate_names("bots", &self.bots)
    }
}
