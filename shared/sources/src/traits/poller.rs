//! [`Poller`]: reads changes from a provider's API, instead of webhooks or to recover missed ones.

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::polling::snapshot::PageObservation;
use serde_json::Value;

use crate::error::CallResult;

/// Requests one page of a poll. The result may include older changes and duplicates.
pub struct PollRequest<'a> {
    pub since: Time,
    /// When the poll's first page was requested.
    pub started_at: Time,
    /// The previous page's `next_cursor`.
    pub cursor: Option<&'a str>,
    /// The projects, repositories or bindings that workspaces and rules refer to.
    pub watched: &'a [String],
    /// The last `provider_state` that a page returned, which persists between polls.
    pub provider_state: &'a Value,
}

#[derive(Default)]
pub struct PollPage {
    pub events: Vec<Event>,
    /// Current ticket states, which the engine compares with their snapshots to derive events.
    pub observations: Vec<PageObservation>,
    /// `None` on the last page.
    pub next_cursor: Option<String>,
    pub provider_state: Option<Value>,
    /// Describes something that could not be read, and that a retry would not fix.
    pub partial_failure: Option<String>,
}

#[async_trait]
pub trait Poller: Send + Sync {
    /// Reads one page, small enough to finish within a worker's timeout.
    async fn poll_changes(&self, request: &PollRequest<'_>) -> CallResult<PollPage>;

    /// Reads the change that a `signal` event refers to, for a provider whose webhooks carry only ids.
    async fn resolve_signal(&self, _signal: &Event) -> CallResult<PollPage> {
        Ok(PollPage::default())
    }
}
