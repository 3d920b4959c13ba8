//! What a code host reports about a pull request, in a provider-independent form: its state, checks and reviews.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;
use crate::event::{Actor, ReviewVerdict};
use crate::id::TicketId;
use crate::ticket::Ticket;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PullRequestState {
    #[default]
    Open,
    Merged,
    /// Closed without a merge.
    Closed,
}

impl PullRequestState {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

/// A pull request as the code host reported it in one response.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PullRequestSnapshot {
    /// The pull request as its webhooks describe it, with the same identity.
    pub ticket: Ticket,
    pub repository: String,
    pub number: u64,
    pub state: PullRequestState,
    pub is_draft: bool,
    pub branch: String,
    pub base_branch: String,
    /// The SHA of its last commit.
    pub head: String,
    /// `None` while the code host is computing it.
    pub has_conflicts: Option<bool>,
    /// The identities of the tickets that events about `branch` and `base_branch` have.
    pub branch_identity: TicketId,
    pub base_identity: TicketId,
    pub created_at: Option<Time>,
    pub updated_at: Option<Time>,
    /// An id that only the provider's client interprets, for its later calls with this snapshot.
    pub provider_id: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckState {
    #[default]
    Pending,
    /// Also a check that was skipped or is allowed to fail.
    Passed,
    Failed,
    /// It was cancelled or waits for a person, so it has no result that a change to the code would affect.
    Inconclusive,
}

/// The latest attempt of a check run, a commit status or a pipeline job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Check {
    /// The same for the same check on another commit.
    pub name: String,
    pub state: CheckState,
    pub url: Option<String>,
    /// Its title, summary or description.
    pub output: String,
    /// An id that only the provider's client interprets, to read the check's log.
    pub log_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReviewFeedback {
    /// Oldest first, without pending and dismissed ones.
    pub reviews: Vec<SubmittedReview>,
    /// The unresolved threads, oldest first. A resolved one is included if a comment's event could not tell that it is.
    pub threads: Vec<ReviewThread>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SubmittedReview {
    pub verdict: ReviewVerdict,
    /// Its id differs each time that its author submits a review, and its body can be empty.
    pub comment: ReviewComment,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReviewThread {
    /// The value of [`crate::event::Comment::thread`] for a reply in this thread.
    pub id: String,
    pub is_resolved: bool,
    pub path: Option<String>,
    pub line: Option<u64>,
    /// The part of the diff that it refers to. Empty if it refers to none.
    pub hunk: String,
    /// Oldest first.
    pub comments: Vec<ReviewComment>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReviewComment {
    /// Unique among the pull request's reviews and comments.
    pub id: String,
    /// Its `trust_level` is confirmed, and its `membership` is `Bot` for a bot.
    pub author: Actor,
    pub body: String,
}

/// The content of a new pull request's description. Only `ticket_url` and `details_link` are not an agent's text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PullRequestDescription {
    pub ticket_key: Option<String>,
    pub ticket_url: Option<String>,
    pub cause: Option<String>,
    pub change: String,
    /// The checks that were run, each with its result.
    pub checks: Vec<String>,
    pub findings: Vec<String>,
    /// In US dollars.
    pub cost: Option<f64>,
    /// The URL or command that shows the full record of the work.
    pub details_link: String,
}
