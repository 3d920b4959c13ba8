//! [`AgentSessions`]: progress updates in a tracker's own UI for agents.

use async_trait::async_trait;
use beckon_domain::report::Message;
use serde::{Deserialize, Serialize};

use crate::error::CallResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AgentActivityKind {
    Thought,
    Elicitation,
    Response,
    Error,
}

#[async_trait]
pub trait AgentSessions: Send + Sync {
    /// Idempotent for the same `session_id` and `reference`.
    async fn post_activity(
        &self,
        session_id: &str,
        kind: AgentActivityKind,
        message: &Message,
        reference: &str,
    ) -> CallResult<()>;
}
