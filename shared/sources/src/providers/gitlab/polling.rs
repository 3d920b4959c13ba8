//! Polls a GitLab project and reconstructs the events that its webhooks would have delivered.

use std::time::Duration;

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::ticket::Ticket;
use serde_json::Value;

use super::branch_pipelines::is_branch_result;
use super::client::Client;
use super::types::{parse_repository, parse_ticket};
use super::webhook::{self, Note};
use crate::common::json::JsonExt;
use crate::error::CallResult;
use crate::providers::shared::code_host::{self, IssueAction, PageLimit, Repository};
use crate::providers::shared::comment::CommentChange;
use crate::traits::{PollPage, PollRequest, Poller};

#[async_trait]
impl Poller for Client<'_> {
    async fn poll_changes(&self, request: &PollRequest<'_>) -> CallResult<PollPage> {
        code_host::poll_next_repository(request, |name| self.list_recent_events(name, request.since)).await
    }
}

impl Client<'_> {
    /// A project with no changes costs five requests.
    async fn list_recent_events(&self, name: &str, since: Time) -> CallResult<Vec<Event>> {
        let project = Self::project_path(name)?;
        let mut events = Vec::new();
        let repo = parse_repository(self.context.source, &self.get(&project).await?, &Value::Null)?;
        for collection in ["issues", "merge_requests"] {
            for issue in self.list(&format!("{project}/{collection}?updated_after={since}")).await? {
                let ticket_path = format!("{project}/{collection}/{}", issue["iid"].parse_id("iid")?);
                events.extend(self.list_ticket_events(&ticket_path, &issue, &parse_ticket(&repo, &issue)?).await?);
            }
        }
        events.extend(self.list_push_events(&repo, &project, since).await?);
        let pipelines = self.list(&format!("{project}/pipelines?updated_after={since}")).await?;
        for summary in pipelines.iter().filter(|summary| webhook::is_pipeline_reported(summary)) {
            let pipeline = self.get(&format!("{project}/pipelines/{}", summary["id"].parse_id("pipeline.id")?)).await?;
            let iid = pipeline["ref"]
                .str_or_empty()
                .strip_prefix("refs/merge-requests/")
                .and_then(|rest| rest.split('/').next()?.parse::<u64>().ok());
            let merge_request = match iid {
                Some(iid) => self.get(&format!("{project}/merge_requests/{iid}")).await?,
                None => Value::Null,
            };
            let mut event = webhook::parse_pipeline_event(&repo, &pipeline, &merge_request, &pipeline["user"])?;
            if let Some(event) = event.as_mut().filter(|event| is_branch_result(event)) {
                self.resolve_branch_result(event).await?;
            }
            events.extend(event);
        }
        Ok(events)
    }

    async fn list_push_events(&self, repo: &Repository<'_>, project: &str, since: Time) -> CallResult<Vec<Event>> {
        let pushes =
            self.list_or_empty(&format!("{project}/events?action=pushed"), PageLimit::CreatedSince(since)).await?;
        let parse_push = |push: &Value| {
            let data = &push["push_data"];
            let branch = data["ref"].as_str().filter(|_| data["ref_type"] == "branch")?;
            let at = push["created_at"].parse_time()?;
            Some(webhook::build_push_event(repo, branch, &data["commit_to"].to_valid_id()?, &push["author"], Some(at)))
        };
        Ok(pushes.iter().filter_map(parse_push).collect())
    }

    async fn list_ticket_events(&self, ticket_path: &str, issue: &Value, ticket: &Ticket) -> CallResult<Vec<Event>> {
        let build_event = |action, user: &Value, at: &Value| {
            at.parse_time().and_then(|at| webhook::parse_action_event(ticket, action, user, Some(at)))
        };
        let mut events = Vec::from_iter(build_event(IssueAction::Opened, &issue["author"], &issue["created_at"]));
        events.extend(build_event(IssueAction::Merged, &issue["merge_user"], &issue["merged_at"]));
        events.extend(
            build_event(IssueAction::Closed, &issue["closed_by"], &issue["closed_at"])
                .filter(|_| issue["state"] == "closed"),
        );
        let label_events = self.list(&format!("{ticket_path}/resource_label_events")).await?;
        // Labels that were set at creation have no webhook, so they produce no event here either.
        let is_after_creation = |entry: &&Value| {
            entry["created_at"].parse_time() > issue["created_at"].parse_time().map(|at| at + Duration::from_secs(2))
        };
        for entry in label_events.iter().filter(|entry| entry["action"] == "add").filter(is_after_creation) {
            events.extend(build_event(
                IssueAction::Labelled(entry["label"]["name"].str_or_empty()),
                &entry["user"],
                &entry["created_at"],
            ));
        }
        let discussions = self.list(&format!("{ticket_path}/discussions")).await?;
        events.extend(reconstruct_note_events(ticket, &discussions)?);
        if ticket.code.is_some() {
            // A note does not change `updated_at` if that is less than a minute old.
            let notes = discussions.iter().flat_map(|discussion| discussion["notes"].array_or_empty());
            let times = notes.map(|note| &note["created_at"]).chain([&issue["updated_at"]]);
            let updated_at = times.filter_map(Value::parse_time).max();
            events.extend(code_host::find_unreported_update(ticket, &events, updated_at));
        }
        Ok(events)
    }
}

/// The events for users' notes, and for the changes that GitLab records only as system notes, in English.
fn reconstruct_note_events(ticket: &Ticket, discussions: &[Value]) -> Result<Vec<Event>, String> {
    let mut events = Vec::new();
    let mut last_push = None;
    for discussion in discussions {
        for json in discussion["notes"].array_or_empty() {
            let author = &json["author"];
            let at = json["created_at"].parse_time();
            let build_event = |action| at.and_then(|_| webhook::parse_action_event(ticket, action, author, at));
            let first_line = json["body"].str_or_empty().lines().next().unwrap_or_default();
            if json["system"] != true {
                let discussion_id = &discussion["id"];
                let note = Note { json, author, discussion_id, is_confidential: false, change: CommentChange::Created };
                events.push(webhook::parse_note_event(ticket.clone(), note)?);
            } else if first_line == "approved this merge request" {
                events.push(webhook::parse_approval_event(ticket.clone(), author, at));
            } else if first_line == "marked this merge request as **ready**" {
                events.extend(build_event(IssueAction::ReadyForReview));
            } else if first_line.starts_with("added ") && first_line.contains(" commit") {
                last_push = build_event(IssueAction::Pushed);
            } else if first_line.starts_with("changed the description") || first_line.contains("changed title from") {
                events.extend(build_event(IssueAction::Edited));
            }
        }
    }
    events.extend(last_push);
    Ok(events)
}
