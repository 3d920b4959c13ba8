//! The pull requests that Beckon owns.

use beckon_domain::Time;
use beckon_domain::code_host::PullRequestState;
use beckon_domain::id::{JobId, PullRequestId, RunId};
use beckon_domain::pull_request::{ChecksSummary, PullRequest};
use beckon_domain::ticket::TicketBrief;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = PullRequest)]
pub struct PullRequestView {
    #[schema(value_type = u64)]
    pub id: PullRequestId,
    pub url: String,
    pub repository: String,
    /// Its number at the code host.
    pub number: u64,
    pub state: PullRequestState,
    pub draft: bool,
    pub branch: String,
    pub base_branch: String,
    /// The SHA of its last commit.
    pub head: String,
    pub checks: ChecksSummary,
    /// What an open pull request waits for.
    pub waiting: Option<String>,
    /// Whether Beckon has stopped working on it until a person acts.
    pub needs_person: bool,
    pub ticket: Option<TicketBrief>,
    /// The run that owns it.
    #[schema(value_type = Option<u64>)]
    pub run: Option<RunId>,
    /// The job that owns it, if no run does.
    #[schema(value_type = Option<u64>)]
    pub job: Option<JobId>,
    pub rule: Option<String>,
    pub workspace: Option<String>,
    /// How many automatic follow-ups have run since a person last reviewed or pushed.
    pub attempts: u32,
    /// The follow-up job that is working on it.
    #[schema(value_type = Option<u64>)]
    pub follow_up: Option<JobId>,
    /// The cost of its run or job with all follow-ups, in US dollars.
    pub cost: f64,
    pub created_at: Time,
    /// When Beckon learned that it was merged or closed.
    pub finished_at: Option<Time>,
}

impl From<PullRequest> for PullRequestView {
    fn from(pull_request: PullRequest) -> Self {
        Self {
            id: pull_request.id,
            url: pull_request.get_url().to_owned(),
            waiting: pull_request.describe_wait(),
            needs_person: pull_request.is_open() && pull_request.stop_reason.is_some(),
            repository: pull_request.repository,
            number: pull_request.number,
            state: pull_request.state,
            draft: pull_request.is_draft,
            branch: pull_request.branch,
            base_branch: pull_request.base_branch,
            head: pull_request.head,
            checks: pull_request.checks,
            ticket: pull_request.ticket,
            run: pull_request.owner.get_run(),
            job: pull_request.owner.get_job(),
            rule: pull_request.rule,
            workspace: pull_request.workspace,
            attempts: pull_request.attempts,
            follow_up: pull_request.follow_up_job,
            cost: pull_request.cost,
            created_at: pull_request.created_at,
            finished_at: pull_request.finished_at,
        }
    }
}
