//! Recovers missed GitHub events, by requesting webhook redeliveries or by polling a repository.

use std::collections::HashSet;

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::{Actor, Event};
use beckon_net::Method;
use serde_json::{Value, json};

use super::checks::ACTIONS_APP_SLUG;
use super::client::{Client, Principal};
use super::graphql::build_repository_variables;
use super::types::{is_merged, parse_repository, parse_ticket};
use super::webhook;
use crate::common::json::JsonExt;
use crate::common::rest::{self, ignore_not_found};
use crate::error::{CallError, CallResult};
use crate::providers::shared::code_host::{self, IssueAction, PageLimit, Repository};
use crate::providers::shared::comment::CommentChange;
use crate::traits::{PollPage, PollRequest, Poller};

const RECENT_CHECKS_QUERY: &str = "query RecentChecks($owner: String!, $name: String!) {
  repository(owner: $owner, name: $name) {
    pullRequests(states: OPEN, first: 50, orderBy: {field: UPDATED_AT, direction: DESC}) {
      nodes { headRefName isCrossRepository commits(last: 1) { nodes { commit {
        oid
        status { contexts { state createdAt } }
        checkSuites(last: 20) { nodes { status updatedAt app { slug } } }
      } } } }
    }
  }
}";

#[async_trait]
impl Poller for Client<'_> {
    async fn poll_changes(&self, request: &PollRequest<'_>) -> CallResult<PollPage> {
        if self.config.poll {
            code_host::poll_next_repository(request, |name| self.list_recent_events(name, request.since)).await
        } else {
            self.redeliver_failed_webhooks(request).await
        }
    }
}

impl Client<'_> {
    /// A failed redelivery is listed as another failed delivery, so the next poll requests it again.
    async fn redeliver_failed_webhooks(&self, request: &PollRequest<'_>) -> CallResult<PollPage> {
        let cursor = request.cursor.map(|cursor| format!("&cursor={cursor}")).unwrap_or_default();
        let response = self
            .send_as(Principal::App, Method::GET, &format!("app/hook/deliveries?per_page=100{cursor}"), None)
            .await?;
        let page = rest::parse_response("GitHub", &response)?;
        let mut seen_guids = HashSet::new();
        let is_recent = |attempt: &&Value| attempt["delivered_at"].parse_time() >= Some(request.since);
        // The list is newest first, and only each delivery's latest attempt counts. A body that was rejected with 400
        // or 413 would be rejected again.
        let latest = page
            .array_or_empty()
            .iter()
            .filter(is_recent)
            .filter(|attempt| seen_guids.insert(attempt["guid"].str_or_empty()));
        let failed: Vec<_> =
            latest.filter(|attempt| !matches!(attempt["status_code"].as_u64(), Some(200..300 | 400 | 413))).collect();
        for attempt in failed.into_iter().rev() {
            let path = format!("app/hook/deliveries/{}/attempts", attempt["id"].parse_id("delivery.id")?);
            match self.call(Principal::App, Method::POST, &path, None).await {
                // The delivery is older than GitHub's retention period.
                Err(CallError::NotFound(_) | CallError::Rejected(_)) => {}
                result => drop(result?),
            }
        }
        let link =
            response.get_header("link").unwrap_or_default().split(',').find(|link| link.contains("rel=\"next\""));
        let next = link.and_then(|link| link.split_once("cursor=")?.1.split(['&', '>']).next());
        let next_cursor = page.array_or_empty().last().filter(is_recent).and(next);
        Ok(PollPage { next_cursor: next_cursor.map(str::to_owned), ..PollPage::default() })
    }

    /// A repository with no changes costs four REST requests and one GraphQL request.
    async fn list_recent_events(&self, name: &str, since: Time) -> CallResult<Vec<Event>> {
        let repository = parse_repository(self.context.source, &self.get(name, "").await?)?;
        let mut events = self.list_issue_events(&repository, name, since).await?;
        events.extend(self.list_push_events(&repository, name, since).await?);
        events.extend(self.list_workflow_events(&repository, name).await?);
        events.extend(self.list_external_check_events(&repository, name).await);
        Ok(events)
    }

    /// A commit has one event for each result, so a later run with the same result also yields an activity event.
    async fn list_workflow_events(&self, repository: &Repository<'_>, name: &str) -> CallResult<Vec<Event>> {
        let page = ignore_not_found(self.get(name, "/actions/runs?status=completed&per_page=100").await)?;
        let mut runs: Vec<_> = page.iter().flat_map(|page| page["workflow_runs"].array_or_empty()).collect();
        runs.sort_by_key(|run| run["updated_at"].parse_time());
        let mut events = Vec::new();
        let mut seen_results = HashSet::new();
        for run in runs {
            let event = webhook::parse_checks_event(repository, run, &run["actor"])?;
            let is_first =
                event.as_ref().is_some_and(|event| seen_results.insert((event.get_subject(), event.key.clone())));
            if !is_first || run["run_attempt"].as_u64() > Some(1) {
                events.push(webhook::parse_check_activity_event(repository, run, &run["actor"])?);
            }
            events.extend(event.map(|event| webhook::mark_unconfirmed(self.context.source, event)));
        }
        Ok(events)
    }

    /// REST lists commit statuses and other Apps' checks only by commit. A failure here does not fail the poll, since
    /// the periodic check of a pull request finds the same changes.
    async fn list_external_check_events(&self, repository: &Repository<'_>, name: &str) -> Vec<Event> {
        let response = self.send_graphql(name, RECENT_CHECKS_QUERY, build_repository_variables(name)).await;
        let data = response.map(|response| response.data).unwrap_or_default();
        let pulls = data["repository"]["pullRequests"]["nodes"].array_or_empty();
        pulls.iter().filter_map(|pull| parse_external_check_event(repository, pull)).collect()
    }

    async fn list_push_events(&self, repository: &Repository<'_>, name: &str, since: Time) -> CallResult<Vec<Event>> {
        // This endpoint uses cursor pagination. One page exceeds the number of pushes expected between two polls.
        let activity = self.get(name, "/activity?per_page=100").await?;
        let mut events = Vec::new();
        for push in activity.array_or_empty().iter().filter(|push| push["timestamp"].parse_time() >= Some(since)) {
            let at = push["timestamp"].parse_time();
            let sender = &push["actor"];
            events.push(webhook::parse_push_event(repository, push, sender, at)?);
            let branch = push["ref"].str_or_empty().trim_start_matches("refs/heads/");
            for pull in self.list_branch_pull_requests(name, branch).await? {
                let was_open = pull["created_at"].parse_time() < at
                    && pull["closed_at"].parse_time().is_none_or(|closed_at| Some(closed_at) >= at);
                if pull["head"]["sha"] == push["after"] && was_open {
                    events.extend(webhook::parse_action_event(repository, &pull, IssueAction::Pushed, sender, at)?);
                }
            }
        }
        Ok(events)
    }

    async fn list_issue_events(&self, repository: &Repository<'_>, name: &str, since: Time) -> CallResult<Vec<Event>> {
        let issues = self.list(name, &format!("/issues?state=all&since={since}")).await?;
        if issues.is_empty() {
            return Ok(Vec::new());
        }
        let history_path = format!("repos/{name}/issues/events");
        let mut history =
            self.list_pages(Principal::Repository(name), &history_path, PageLimit::CreatedSince(since)).await?;
        history.retain(|entry| entry["created_at"].parse_time() >= Some(since));
        let mut comments = self.list(name, &format!("/issues/comments?since={since}")).await?;
        comments.extend(self.list(name, &format!("/pulls/comments?since={since}")).await?);

        let mut events = Vec::new();
        for mut issue in issues {
            let number = issue["number"].scalar_to_string();
            let first_event_index = events.len();
            let is_pull_request = issue.get("pull_request").is_some();
            if is_pull_request {
                issue = self.get(name, &format!("/pulls/{number}")).await?;
                for review in self.list(name, &format!("/pulls/{number}/reviews")).await? {
                    events.extend(webhook::parse_review_event(repository, &issue, &review)?);
                }
            }
            events.extend(reconstruct_action_events(repository, &issue, &history)?);
            for comment in comments.iter().filter(|comment| is_comment_on(comment, &number) && is_unedited(comment)) {
                events.push(webhook::parse_comment_event(repository, &issue, comment, CommentChange::Created)?);
            }
            if is_pull_request {
                let ticket = parse_ticket(repository, &issue)?;
                let updated_at = issue["updated_at"].parse_time();
                events.extend(code_host::find_unreported_update(&ticket, &events[first_event_index..], updated_at));
            }
        }
        Ok(events)
    }
}

/// The event for the last commit status or check suite outside Actions that ended on the head of `pull`.
fn parse_external_check_event(repository: &Repository<'_>, pull: &Value) -> Option<Event> {
    let commit = &pull["commits"]["nodes"][0]["commit"];
    let statuses = commit["status"]["contexts"].array_or_empty().iter().filter(|status| status["state"] != "PENDING");
    let suites = commit["checkSuites"]["nodes"].array_or_empty().iter();
    let suites = suites.filter(|suite| suite["status"] == "COMPLETED" && suite["app"]["slug"] != ACTIONS_APP_SLUG);
    let times = statuses.map(|status| &status["createdAt"]).chain(suites.map(|suite| &suite["updatedAt"]));
    let times: Vec<_> = times.filter_map(Value::parse_time).collect();
    let ended_at = times.iter().copied().max().filter(|_| pull["isCrossRepository"] == false)?;
    let ticket = repository.new_head_ticket(pull["headRefName"].str_or_empty(), &commit["oid"].to_valid_id()?);
    let change = format!("checks/{}", times.len());
    Some(code_host::build_activity_event(ticket, &change, Actor::default(), Some(ended_at)))
}

/// The events for the creation of `issue`, and for its entries in the repository's `history`.
fn reconstruct_action_events(
    repository: &Repository<'_>,
    issue: &Value,
    history: &[Value],
) -> Result<Vec<Event>, String> {
    let created_at = issue["created_at"].parse_time();
    let opened = webhook::parse_action_event(repository, issue, IssueAction::Opened, &issue["user"], created_at)?;
    let mut events = Vec::from_iter(opened);
    for entry in history.iter().filter(|entry| entry["issue"]["number"] == issue["number"]) {
        let action = match entry["event"].str_or_empty() {
            "labeled" => IssueAction::Labelled(entry["label"]["name"].str_or_empty()),
            "renamed" => IssueAction::Edited,
            "ready_for_review" => IssueAction::ReadyForReview,
            "reopened" => IssueAction::Reopened,
            "merged" => IssueAction::Merged,
            "closed" if !is_merged(issue) => IssueAction::Closed,
            _ => continue,
        };
        let mut issue_at_event = issue.clone();
        issue_at_event["state"] = match action {
            IssueAction::ReadyForReview | IssueAction::Reopened => json!("open"),
            IssueAction::Merged | IssueAction::Closed => json!("closed"),
            _ => issue["state"].clone(),
        };
        let at = entry["created_at"].parse_time();
        events.extend(webhook::parse_action_event(repository, &issue_at_event, action, &entry["actor"], at)?);
    }
    Ok(events)
}

fn is_comment_on(comment: &Value, issue_number: &str) -> bool {
    let has_number = |field: &&str| comment[field].str_or_empty().rsplit('/').next() == Some(issue_number);
    ["issue_url", "pull_request_url"].iter().any(has_number)
}

/// The API has only an edited comment's latest text, and an edit never fires a rule. An inline comment always counts
/// as unedited, because submitting its review also changes `updated_at`.
fn is_unedited(comment: &Value) -> bool {
    comment["updated_at"] == comment["created_at"] || comment.get("path").is_some()
}
