//! A job's commits, and the other facts that its runner reports beside the agent's result.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Job;
use crate::ValidationError;
use crate::id::JobId;
use crate::util::text;
use crate::util::validation::{require, require_max_bytes};

/// The commits of a job and of the steps before it. They are stored as a git bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Commits {
    /// The name of the repository. If null, the job's first or only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    pub base: String,
    pub head: String,
    /// `job` and `epoch` identify the lease that the bundle was stored under, in `parts` parts.
    #[schema(value_type = u64)]
    pub job: JobId,
    pub epoch: u32,
    pub parts: u32,
    /// The index of the bundle's first part. The bundles of several repositories are numbered consecutively.
    #[serde(default, skip_serializing_if = "crate::config::resources::is_default")]
    pub first_part: u32,
    /// The files that the commits change, apart from what a merge of the base branch brought in.
    pub changed: Vec<String>,
    /// The number of changed files that did not fit in `changed`.
    #[serde(default)]
    pub unlisted: usize,
}

impl Commits {
    pub const MAX_CHANGED_BYTES: usize = 24 * 1024;
    /// Below Lambda's request size limit after API Gateway has encoded the part.
    pub const MAX_PART_BYTES: usize = 3 << 20;
    /// For all repositories together.
    pub const MAX_PARTS: u32 = 32;

    fn validate(&self) -> Result<(), ValidationError> {
        let Self { base, head, parts, first_part, .. } = self;
        if is_sha(base) && is_sha(head) && first_part.saturating_add(*parts) <= Self::MAX_PARTS {
            return Ok(());
        }
        let problem = format!(
            "`base` and `head` must be 40- or 64-digit hexadecimal SHAs, and `first_part` plus `parts` at most {}; got \
             base={}, head={}, first_part={first_part}, parts={parts}",
            Self::MAX_PARTS,
            text::to_single_line(base, 100),
            text::to_single_line(head, 100),
        );
        Err(ValidationError::new("commits", problem))
    }
}

fn is_sha(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Facts that the runner measured. The agent cannot influence them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunnerObservations {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commits: Option<Commits>,
    /// The commits in further repositories, if several were changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_commits: Vec<Commits>,
    /// The attempt undid all the commits that it started from, so there are none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reverted: bool,
    /// Whether the guardrails' `verify` passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    /// The agent was stopped at the plan's `max_cost`, which includes what is left of the rule's `per_run` cap.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reached_max_cost: bool,
}

impl RunnerObservations {
    /// The commits of each changed repository.
    pub fn list_commits(&self) -> impl Iterator<Item = &Commits> {
        self.commits.iter().chain(&self.other_commits)
    }

    pub fn validate(&self) -> Result<(), ValidationError> {
        self.list_commits().try_for_each(Commits::validate)?;
        let get_lease = |commits: &Commits| (commits.job, commits.epoch);
        let is_consistent = |other: &Commits| {
            other.repository.is_some() && self.commits.as_ref().map(get_lease) == Some(get_lease(other))
        };
        require(
            self.other_commits.iter().all(is_consistent),
            "other_commits",
            "each item needs a `repository`, and the same `job` and `epoch` as `commits`",
        )?;
        require_max_bytes(2 * Commits::MAX_CHANGED_BYTES, "commits", serde_json::to_string(self).ok().as_deref())
    }
}

/// The one of `jobs`, which worked one after another, whose observations hold their current commits. `None` if there
/// are no commits, or a job reverted them.
pub fn find_latest_commits<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Option<&'a Job> {
    let get_lease = |job: &Job| match &job.observed.commits {
        Some(commits) => Some((commits.job, commits.epoch)),
        None => job.observed.reverted.then_some((job.id, job.epoch)),
    };
    jobs.into_iter().max_by_key(|job| get_lease(job)).filter(|job| job.observed.commits.is_some())
}
