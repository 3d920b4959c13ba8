//! The kinds of event, under names that all sources share.

use crate::util::string_enum::impl_string_enum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    #[default]
    IssueCreated,
    IssueUpdated,
    /// An update that gave the ticket a new assignee. It also counts as `issue_updated`.
    IssueAssigned,
    CommentAdded,
    /// A chat message. No trigger offers it.
    Message,
    JobCompleted,
    /// It only updates the blockers of pending tasks. No trigger offers it.
    LinksChanged,
    IssueClosed,
    PrOpened,
    PrReadyForReview,
    /// The pull request has new commits.
    PrUpdated,
    PrLabeled,
    PrClosed,
    /// It also counts as `pr_closed`.
    PrMerged,
    ReviewSubmitted,
    Push,
    TagPushed,
    RefDeleted,
    ChecksFailed,
    ChecksPassed,
    /// Some checks passed, and others have not. No trigger offers it.
    ChecksPending,
    /// Another change to a pull request or a branch that can affect checks, reviews or conflicts. No trigger offers it.
    RepositoryActivity,
    DevStatusChanged,
    VersionNamed,
    LibraryPublished,
    FileUpdated,
    /// A reopening or a removal. It only updates active work, and no trigger offers it.
    StatusChanged,
    /// The provider reports only that something changed, which is then fetched. No trigger offers it.
    Signal,
    /// A user stopped an agent session. No trigger offers it.
    Stop,
    /// A schedule's time was reached.
    #[serde(rename = "slot")]
    #[strum(serialize = "slot")]
    ScheduledTime,
    /// A generic webhook or an EventBridge event.
    Received,
    RecordInserted,
    RecordUpdated,
    RecordDeleted,
    Commit,
    FileChanged,
    WorktreeCreated,
    WorktreeRemoved,
    AgentFinished,
    AgentWaiting,
}

impl_string_enum!(EventKind);

impl EventKind {
    /// The events that every issue tracker has.
    pub(super) const ISSUE_TRACKER_KINDS: &[Self] =
        &[Self::IssueCreated, Self::IssueUpdated, Self::IssueAssigned, Self::CommentAdded];

    pub const RUNNER_KINDS: &[Self] = &[
        Self::Commit,
        Self::Push,
        Self::FileChanged,
        Self::WorktreeCreated,
        Self::WorktreeRemoved,
        Self::AgentFinished,
        Self::AgentWaiting,
    ];

    pub fn is_record_change(self) -> bool {
        matches!(self, Self::RecordInserted | Self::RecordUpdated | Self::RecordDeleted)
    }
}
