//! Polls Jira's issue history and reconstructs the events that its webhooks would have delivered.

use std::cmp::Reverse;

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::Event;
use serde_json::{Value, json};

use super::client::{Client, IssuePage};
use super::types::ISSUE_FIELDS;
use super::webhook;
use crate::common::json::JsonExt;
use crate::error::CallResult;
use crate::traits::{PollPage, PollRequest, Poller};

/// Changes to these fields do not send a `jira:issue_updated` webhook.
const FIELDS_WITHOUT_WEBHOOK: [&str; 3] = ["link", "remoteissuelink", "comment"];

#[async_trait]
impl Poller for Client {
    async fn poll_changes(&self, request: &PollRequest<'_>) -> CallResult<PollPage> {
        // A relative time avoids time zones. The ten-minute margin keeps the query valid for every page of a slow poll.
        let minutes = request.started_at.since(request.since).as_secs() / 60 + 10;
        let jql = format!("updated >= \"-{minutes}m\" ORDER BY created ASC");
        let fields = format!("{ISSUE_FIELDS},creator,created,comment");
        let query = [("jql", &*jql), ("fields", &fields), ("expand", "changelog"), ("maxResults", "50")];
        let IssuePage { issues, next_cursor } = self.search_issues(&query, request.cursor).await?;
        let mut page = PollPage { next_cursor, ..PollPage::default() };
        for issue in &issues {
            let mut comments = issue["fields"]["comment"].clone();
            if comments["total"].as_u64() > Some(comments["comments"].array_or_empty().len() as u64) {
                let newest = [("orderBy", "-created"), ("maxResults", "100")];
                comments = self.get(&format!("issue/{}/comment", issue["id"].parse_id("issue.id")?), &newest).await?;
            }
            page.events.extend(self.reconstruct_events(issue, comments["comments"].array_or_empty(), request.since));
        }
        Ok(page)
    }
}

impl Client {
    /// Processes changes newest first and reverts each status change, because a rule filters on the status at the time
    /// of the event.
    fn reconstruct_events(&self, issue: &Value, comments: &[Value], since: Time) -> Vec<Event> {
        let mut webhooks = reconstruct_webhooks(issue, comments);
        webhooks.retain(|webhook| webhook.at >= Some(since));
        webhooks.sort_by_key(|webhook| Reverse(webhook.at));
        let fields = &issue["fields"];
        let mut issue_at_event = json!({"id": issue["id"], "key": issue["key"], "fields": fields.as_object()});
        issue_at_event["fields"]["comment"] = Value::Null;
        let mut events = Vec::new();
        for ReconstructedWebhook { at, mut body } in webhooks {
            body["timestamp"] = at.map(Time::millis).into();
            body["issue"] = issue_at_event.clone();
            let changes = body["changelog"]["items"].array_or_empty();
            if let Some(change) = changes.iter().find(|change| change["field"] == "status") {
                let category = &fields["status"]["statusCategory"];
                issue_at_event["fields"]["status"] =
                    json!({"id": change["from"], "name": change["fromString"], "statusCategory": category});
            }
            events.extend(webhook::parse(&self.site, body.to_string().as_bytes()).unwrap_or_default().events);
        }
        // The history has only an edited comment's latest text, and an edit never fires a rule.
        events.retain(|event| !event.comment.as_ref().is_some_and(|comment| comment.edited));
        events
    }
}

/// A webhook body that lacks `timestamp` and `issue`.
struct ReconstructedWebhook {
    at: Option<Time>,
    body: Value,
}

fn reconstruct_webhooks(issue: &Value, comments: &[Value]) -> Vec<ReconstructedWebhook> {
    let has_webhook = |entry: &&Value| {
        let fields = entry["items"].collect_field("field");
        fields.iter().any(|field| !FIELDS_WITHOUT_WEBHOOK.contains(&&*field.to_lowercase()))
    };
    let mut webhooks = Vec::new();
    for entry in issue["changelog"]["histories"].array_or_empty().iter().filter(has_webhook) {
        let body = json!({"webhookEvent": "jira:issue_updated", "user": entry["author"], "changelog": entry});
        webhooks.push(ReconstructedWebhook { at: entry["created"].parse_time(), body });
    }
    for comment in comments {
        let at = comment["created"].parse_time();
        let name = if comment["updated"].parse_time() > at { "comment_updated" } else { "comment_created" };
        webhooks.push(ReconstructedWebhook { at, body: json!({"webhookEvent": name, "comment": comment}) });
    }
    let body = json!({"webhookEvent": "jira:issue_created", "user": issue["fields"]["creator"]});
    webhooks.push(ReconstructedWebhook { at: issue["fields"]["created"].parse_time(), body });
    webhooks
}
