//! The states of jobs, runs and tasks. Events and triggers refer to them too, so they are below those features.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::util::string_enum::impl_string_enum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    NeedsInput,
    /// Its proposed outputs are waiting for a review.
    NeedsReview,
    Succeeded,
    Failed,
    Cancelled,
    /// Its lease expired with no result. The work may be partly done, so it is not retried. A result that its
    /// runner sends later is still accepted.
    Lost,
}

impl_string_enum!(JobState);

impl JobState {
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::NeedsInput | Self::NeedsReview)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    Running,
    Paused,
    /// Its steps have passed, and its change is not merged yet.
    InReview,
    Finished,
    Failed,
    Cancelled,
}

impl_string_enum!(RunState);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunOutcome {
    Resolved,
    /// There was nothing to do.
    NoAction,
    /// A person has to take over.
    Escalated,
    /// Validation still failed after the last round of rework.
    Rework,
    /// Its pull request was closed without a merge, or its commits were rejected in review.
    Rejected,
}

impl_string_enum!(RunOutcome);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskState {
    NeedsApproval,
    Waiting,
    Running,
    Paused,
    InReview,
    Done,
    Failed,
    Cancelled,
}

impl_string_enum!(TaskState);

impl TaskState {
    /// Not started yet.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::NeedsApproval | Self::Waiting)
    }

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}
