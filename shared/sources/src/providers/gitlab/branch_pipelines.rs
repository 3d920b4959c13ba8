//! Associates a branch pipeline with its merge request. GitLab names one only for a merge request pipeline.

use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::providers::EventKind;
use serde_json::Value;

use super::client::Client;
use super::types::{parse_repository, parse_ticket};
use crate::common::json::JsonExt;
use crate::common::rest::percent_encode;
use crate::context::ConnectionRef;
use crate::error::CallResult;
use crate::providers::shared::code_host::{self, DETAIL_FIELDS, PageLimit};

/// Marks the result of a branch pipeline as unconfirmed, so that rules wait until its merge request is looked up.
pub fn mark_unconfirmed(source: ConnectionRef<'_>, mut event: Event) -> Event {
    if source.connection.token.is_some()
        && is_branch_result(&event)
        && let Some(ticket) = &mut event.ticket
    {
        ticket.missing = DETAIL_FIELDS.to_vec();
        event.unconfirmed = true;
    }
    event
}

/// Whether `event` is a pipeline's success or failure, and has no merge request.
pub fn is_branch_result(event: &Event) -> bool {
    let code = event.ticket.as_ref().and_then(|ticket| ticket.code.as_ref());
    matches!(event.kind, EventKind::ChecksFailed | EventKind::ChecksPassed)
        && code.is_some_and(|code| code.base_branch.is_empty())
}

impl Client<'_> {
    /// Replaces the branch in `event` with the merge request that was open from it at the time of `event`, if any. A
    /// webhook and a later poll therefore agree.
    pub async fn resolve_branch_result(&self, event: &mut Event) -> CallResult<()> {
        let Some(ticket) = &mut event.ticket else { return Ok(()) };
        let branch_code = ticket.code.clone().unwrap_or_default();
        let project = Self::project_path(code_host::parse_key(&ticket.key)?.repository)?;
        let path = format!("{project}/merge_requests?source_branch={}&state=all", percent_encode(&branch_code.branch));
        let candidates = self.list_or_empty(&path, PageLimit::Count(100)).await?;
        let at = event.at.unwrap_or(self.context.now);
        ticket.missing.clear();
        if let Some(json) = candidates.iter().find(|json| is_open_from_branch(json, &branch_code.branch, at)) {
            let repository = parse_repository(self.context.source, &self.get(&project).await?, &Value::Null)?;
            *ticket = parse_ticket(&repository, json)?;
            // The head may have moved since the pipeline started.
            if let Some(code) = &mut ticket.code {
                code.sha = branch_code.sha;
            }
        }
        event.unconfirmed = false;
        Ok(())
    }
}

/// Whether `merge_request` is from `branch` of its own project, and was open at the time `at`.
fn is_open_from_branch(merge_request: &Value, branch: &str, at: Time) -> bool {
    let ended_at = merge_request["merged_at"].parse_time().or(merge_request["closed_at"].parse_time());
    merge_request["source_branch"] == branch
        && merge_request["source_project_id"] == merge_request["target_project_id"]
        && merge_request["created_at"].parse_time() <= Some(at)
        && (merge_request["state"] == "opened" || ended_at >= Some(at))
}
