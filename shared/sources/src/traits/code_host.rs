//! [`CodeHost`]: repository tokens, and pull requests with their checks and reviews.

use async_trait::async_trait;
use beckon_domain::code_host::{Check, PullRequestDescription, PullRequestSnapshot, ReviewFeedback};

use crate::error::CallResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepositoryAccess {
    Read,
    Write,
}

pub struct PullRequestDraft<'a> {
    pub repository: &'a str,
    pub branch: &'a str,
    /// `None` selects the repository's default branch.
    pub base: Option<&'a str>,
    pub title: &'a str,
    pub description: &'a PullRequestDescription,
    pub reference: &'a str,
}

#[async_trait]
pub trait CodeHost: Send + Sync {
    /// Creates a short-lived token that is limited to `repository`. `None` if the connection cannot issue one.
    async fn create_repository_token(&self, repository: &str, access: RepositoryAccess) -> CallResult<Option<String>>;

    /// Why the connection's permissions do not allow a push that changes `changed_files`, as a sentence.
    async fn find_push_restriction(&self, repository: &str, changed_files: &[String]) -> CallResult<Option<String>>;

    /// The open pull request from `branch` of the same repository, or else the newest merged or closed one.
    async fn find_pull_request(&self, repository: &str, branch: &str) -> CallResult<Option<PullRequestSnapshot>>;

    /// Creates a draft, or a normal pull request where drafts are unavailable. Returns the open one if it exists.
    async fn create_pull_request(&self, draft: &PullRequestDraft<'_>) -> CallResult<PullRequestSnapshot>;

    async fn get_pull_request(&self, repository: &str, number: u64) -> CallResult<PullRequestSnapshot>;

    /// The checks on its head.
    async fn list_checks(&self, pull_request: &PullRequestSnapshot) -> CallResult<Vec<Check>>;

    /// The checks on the head of its base branch.
    async fn list_base_checks(&self, pull_request: &PullRequestSnapshot) -> CallResult<Vec<Check>>;

    /// The annotations and the end of the log of a failed check, as at most `max_bytes` of plain text. Empty if it has
    /// neither.
    async fn read_check_log(&self, repository: &str, check: &Check, max_bytes: usize) -> CallResult<String>;

    async fn read_reviews(&self, pull_request: &PullRequestSnapshot) -> CallResult<ReviewFeedback>;

    /// Whether a bot made its head commit.
    async fn is_head_by_bot(&self, pull_request: &PullRequestSnapshot) -> CallResult<bool>;

    /// Marks a draft as ready for review. Idempotent.
    async fn mark_ready(&self, pull_request: &PullRequestSnapshot) -> CallResult<()>;

    /// Adds to its description each of `urls` that it lacks, as related pull requests.
    async fn link_pull_requests(&self, pull_request: &PullRequestSnapshot, urls: &[String]) -> CallResult<()>;
}
