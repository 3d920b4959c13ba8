//! The records of a fake repository, in a form that is independent of its host.

use beckon_domain::Time;

/// The `before` of a new branch, and the `after` of a deleted one.
pub const NULL_SHA: &str = "0000000000000000000000000000000000000000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct User {
    pub id: u64,
    pub login: &'static str,
    pub is_bot: bool,
}

impl User {
    pub const fn new(id: u64, login: &'static str) -> Self {
        Self { id, login, is_bot: false }
    }

    pub const fn new_bot(id: u64, login: &'static str) -> Self {
        Self { id, login, is_bot: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IssueState {
    Open,
    Closed,
    Merged,
}

/// An issue, or the conversation of a pull request.
#[derive(Clone, Debug)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub author: User,
    pub labels: Vec<String>,
    pub state: IssueState,
    pub created_at: Time,
    pub updated_at: Time,
    /// Who closed or merged it, and when.
    pub closure: Option<(User, Time)>,
    pub pull_request: Option<PullRequest>,
}

#[derive(Clone, Debug, Default)]
pub struct PullRequest {
    pub branch: String,
    pub base_branch: String,
    /// Follows `branch` only while the pull request is open.
    pub head: String,
    pub is_draft: bool,
    pub is_fork: bool,
    pub merge_commit: Option<String>,
    pub(super) merge_test: Option<MergeTest>,
}

impl PullRequest {
    pub fn new(branch: &str, base_branch: &str) -> Self {
        Self { branch: branch.to_owned(), base_branch: base_branch.to_owned(), ..Self::default() }
    }
}

/// The cached result of merging `head` into `base`.
#[derive(Clone, Debug)]
pub(super) struct MergeTest {
    pub base: String,
    pub head: String,
    pub has_conflict: bool,
}

#[derive(Clone, Debug)]
pub struct Comment {
    /// Its index in [`super::Repository::comments`].
    pub index: usize,
    pub issue_number: u64,
    pub author: User,
    pub body: String,
    pub created_at: Time,
    /// The index of the first comment of its thread, which may be its own.
    pub thread_index: usize,
    pub review_index: Option<usize>,
    pub position: Option<DiffPosition>,
    pub is_internal: bool,
    pub is_resolved: bool,
}

#[derive(Clone, Debug)]
pub struct DiffPosition {
    pub path: String,
    pub line: usize,
    /// The commit that the comment was made on.
    pub head: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReviewState {
    Approved,
    ChangesRequested,
    Commented,
}

#[derive(Clone, Debug)]
pub struct Review {
    pub index: usize,
    pub issue_number: u64,
    pub author: User,
    pub state: ReviewState,
    pub body: String,
    pub head: String,
    pub submitted_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckState {
    Pending,
    Passed,
    Failed,
}

impl CheckState {
    /// The state of a suite or pipeline, which ends when all of its checks have ended.
    pub fn combine(checks: &[&Check]) -> Self {
        let has_state = |state: &Self| checks.iter().any(|check| check.state == *state);
        [Self::Pending, Self::Failed].into_iter().find(has_state).unwrap_or(Self::Passed)
    }
}

/// A job of the host's own CI, or a commit status that an external service has set.
#[derive(Clone, Debug)]
pub struct Check {
    pub index: usize,
    /// Shared by the checks of one commit on one branch.
    pub suite_index: usize,
    pub branch: String,
    pub sha: String,
    pub name: String,
    pub is_commit_status: bool,
    pub state: CheckState,
    /// A job's log, or the description of a commit status.
    pub output: String,
    pub updated_at: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IssueAction {
    Opened,
    Edited,
    Labeled(String),
    Pushed { before: String },
    MarkedReady,
    Closed,
    Merged,
    Reopened,
}

#[derive(Clone, Debug)]
pub enum Change {
    Issue { number: u64, action: IssueAction },
    Push { branch: String, before: String, after: String },
    Comment { index: usize },
    ThreadResolved { index: usize },
    Review { index: usize },
    Check { index: usize },
}

#[derive(Clone, Debug)]
pub struct Event {
    pub change: Change,
    pub user: User,
    pub at: Time,
}
