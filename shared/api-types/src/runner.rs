//! The runner protocol under `/v1/agent`: leases, heartbeats, results, artifacts and ticket reads.

use beckon_domain::job::{JobResult, RunnerObservations};
use beckon_domain::providers::EventKind;
use beckon_domain::spend::Usage;
use beckon_domain::ticket::Ticket;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::jobs::JobView;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LeaseRequest {
    /// If set, the request is rejected unless the token belongs to this agent.
    pub agent: Option<String>,
    /// How long the server may wait for a job before it responds. A server on AWS never waits.
    pub wait_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LeaseResponse {
    /// Null if no job is available.
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    /// The fencing token, which every later call about the job must include.
    pub epoch: u32,
    pub job: JobView,
    /// The job token for the agent process. It is valid only during this lease, and only for what the job needs.
    pub token: String,
}

/// Identifies a lease of a job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseRef {
    pub epoch: u32,
}

/// The body of a heartbeat or a release. `cost` and `usage` are the attempt's totals so far, so a repeated or
/// reordered call charges nothing twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    pub epoch: u32,
    /// In US dollars.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Priced with the `prices` setting if `cost` is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The agent has exited and the runner is verifying or uploading its work, so a spend cap does not stop the job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub agent_finished: bool,
}

/// The response to a start or a heartbeat.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Renewal {
    /// The work must have stopped this long after the request was sent, unless a later heartbeat succeeds.
    pub lease_seconds: u64,
    pub heartbeat_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Completion {
    pub epoch: u32,
    pub result: JobResult,
    #[serde(default)]
    pub observed: RunnerObservations,
}

/// The git remote of a job's repository.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Remote {
    pub name: String,
    pub url: String,
    /// Valid for one hour and only for this repository. It has write access only while the job is being published.
    pub token: Option<String>,
}

/// A chunk of a job's transcript. A chunk with the same `part` replaces it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TranscriptChunk {
    pub epoch: u32,
    pub part: u32,
    pub text: String,
}

impl TranscriptChunk {
    pub const MAX_BYTES: usize = 48 * 1024;
    /// Per attempt. Later chunks are dropped.
    pub const MAX_PARTS: u32 = 50_000;
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OpenedPullRequest {
    /// Null if the repository's connection has no token.
    pub url: Option<String>,
}

/// Identifies a lease of a job, and one of the job's repositories.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RepositoryRef {
    pub epoch: u32,
    /// Defaults to the job's first repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
}

/// Announces a push of approved commits, so that Beckon recognises `head` as its commit.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PushRequest {
    pub epoch: u32,
    /// Defaults to the job's first repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The SHA that the branch will point to.
    pub head: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct PushPermission {
    /// False if an earlier attempt has already pushed the commits.
    pub required: bool,
}

/// An event on a runner's machine.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunnerEvent {
    /// The deduplication key: requests with the same `id` are one event.
    pub id: String,
    pub kind: EventKind,
    #[schema(value_type = Object)]
    pub payload: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AcceptedRunnerEvent {
    /// The delivery id.
    pub delivery: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TicketSearchQuery {
    /// Words that must all occur in a ticket's text, labels, priority, type, status or assignee.
    #[serde(default)]
    pub query: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TicketSearchResult {
    /// The matching tickets, with truncated descriptions.
    pub items: Vec<Ticket>,
    /// Whether there are more open tickets than were searched or listed.
    pub partial: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TicketQuery {
    /// The ticket's key or URL.
    pub key: String,
}
