//! Posts activities to Linear's agent sessions.

use async_trait::async_trait;
use beckon_domain::report::Message;
use serde_json::json;

use super::client::{Client, MAX_COMMENT_CHARS};
use crate::common::rest;
use crate::error::{CallError, CallResult};
use crate::markup::markdown;
use crate::signature;
use crate::traits::{AgentActivityKind, AgentSessions};

#[async_trait]
impl AgentSessions for Client<'_> {
    async fn post_activity(
        &self,
        session: &str,
        kind: AgentActivityKind,
        message: &Message,
        reference: &str,
    ) -> CallResult<()> {
        let hash = signature::sha256_hex(format!("{session} {reference}").as_bytes());
        let id = format!("{}-{}-4{}-8{}-{}", &hash[..8], &hash[8..12], &hash[12..15], &hash[15..18], &hash[18..30]);
        let body = if message.source.is_empty() {
            message.headline.clone()
        } else {
            markdown::render(message, reference, "", MAX_COMMENT_CHARS)
        };
        let input = json!({"id": id, "agentSessionId": session, "content": {"type": kind, "body": body}});
        match self.execute_mutation("agentActivity", None, input).await {
            // Linear's response to a duplicate id is undocumented, so check whether the activity already exists.
            Err(rejection @ CallError::Rejected(_)) => {
                let existing = self
                    .execute_query("query($id: String!) { agentActivity(id: $id) { id } }", json!({"id": id}))
                    .await;
                rest::ignore_not_found(existing)?.map(drop).ok_or(rejection)
            }
            result => result,
        }
    }
}
