//! Polls Linear's recent issues and comments and reconstructs the events that its webhooks would have delivered.

use std::cmp::Reverse;

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_domain::providers::EventKind;
use serde_json::{Value, json};

use super::client::{Client, ISSUE_FIELDS, PAGE_INFO, USER_FIELDS};
use super::types::{get_nodes, parse_actor, parse_ticket};
use super::webhook::parse_comment_event;
use crate::common::json::{JsonExt, parse_named};
use crate::context::ConnectionRef;
use crate::error::CallResult;
use crate::providers::shared::comment::CommentChange;
use crate::traits::{PollPage, PollRequest, Poller};

/// The fields of a history entry that indicate an update, each with its name in [`Event::changed`].
const HISTORY_FIELDS: [(&str, &str); 8] = [
    ("toStateId", "status"),
    ("toAssigneeId", "assignee"),
    ("fromAssigneeId", "assignee"),
    ("addedLabelIds", "labels"),
    ("removedLabelIds", "labels"),
    ("toTitle", "title"),
    ("toPriority", "priority"),
    ("updatedDescription", "description"),
];

#[async_trait]
impl Poller for Client<'_> {
    /// Pages through issues, then comments. The cursor is `{list} {after}`.
    async fn poll_changes(&self, request: &PollRequest<'_>) -> CallResult<PollPage> {
        let (list, after) = request.cursor.and_then(|cursor| cursor.split_once(' ')).unwrap_or(("issues", ""));
        let is_issue_list = list == "issues";
        let query = if is_issue_list { build_issues_query() } else { build_comments_query() };
        let variables = json!({"since": request.since, "after": Some(after).filter(|after| !after.is_empty())});
        let data = self.execute_query(&query, variables).await?;
        let page = &data[list];
        let source = self.context.source;
        let mut events = Vec::new();
        for node in get_nodes(page) {
            if is_issue_list {
                events.extend(reconstruct_events(source, node, request.since)?);
            } else if node["issue"].is_object() && node["editedAt"].is_null() {
                let author = select_author(&node["user"], &node["externalUser"]);
                let url = node["url"].str_or_empty();
                events.push(parse_comment_event(source, node, &author, url, CommentChange::Created)?);
            }
        }
        let next_cursor = if page["pageInfo"]["hasNextPage"] == true {
            Some(format!("{list} {}", page["pageInfo"]["endCursor"].str_or_empty()))
        } else {
            is_issue_list.then(|| "comments ".to_owned())
        };
        Ok(PollPage { events, next_cursor, ..PollPage::default() })
    }
}

fn build_issues_query() -> String {
    let changes = HISTORY_FIELDS.map(|(field, _)| field).join(" ");
    let fields = format!(
        "{ISSUE_FIELDS} createdAt creator {USER_FIELDS} externalUserCreator {{ id }} history(first: 25) \
         {{ nodes {{ createdAt updatedAt actor {USER_FIELDS} fromState {{ id name }} {changes} }} }}"
    );
    build_page_query("issues", "updatedAt", 20, &fields)
}

fn build_comments_query() -> String {
    let fields = format!(
        "id body url createdAt editedAt parentId user {USER_FIELDS} externalUser {{ id }} issue {{ {ISSUE_FIELDS} }}"
    );
    build_page_query("comments", "createdAt", 40, &fields)
}

/// A small `page_size` keeps the query within Linear's complexity limit.
fn build_page_query(list: &str, time_field: &str, page_size: usize, fields: &str) -> String {
    format!(
        "query($since: DateTimeOrDuration, $after: String) {{ {list}(first: {page_size}, after: $after, \
         orderBy: createdAt, filter: {{ {time_field}: {{ gte: $since }} }}) {{ nodes {{ {fields} }} {PAGE_INFO} }} }}"
    )
}

fn select_author(user: &Value, external: &Value) -> Value {
    if external.is_object() { json!({"id": external["id"], "type": "external"}) } else { user.clone() }
}

/// Processes history newest first and reverts each status change, because a rule filters on the status at the time of
/// the event.
fn reconstruct_events(source: ConnectionRef<'_>, issue: &Value, since: Time) -> Result<Vec<Event>, String> {
    let mut ticket_at_event = parse_ticket(source, issue, "")?;
    let mut entries = get_nodes(&issue["history"]).to_vec();
    let mut events = Vec::new();
    entries.retain(|entry| entry["updatedAt"].parse_time() >= Some(since));
    entries.sort_by_key(|entry| Reverse(entry["createdAt"].parse_time()));
    for entry in &entries {
        let is_set = |value: &Value| !value.is_null() && *value != false && *value != json!([]);
        let mut changed: Vec<_> = HISTORY_FIELDS
            .iter()
            .filter(|(field, _)| is_set(&entry[field]))
            .map(|(_, name)| (*name).to_owned())
            .collect();
        changed.dedup();
        let added = get_nodes(&issue["labels"])
            .iter()
            .filter(|label| entry["addedLabelIds"].array_or_empty().contains(&label["id"]));
        events.extend((!changed.is_empty()).then(|| Event {
            key: "updated".to_owned(),
            kind: if entry["toAssigneeId"].is_string() { EventKind::IssueAssigned } else { EventKind::IssueUpdated },
            began_at: entry["createdAt"].parse_time(),
            at: entry["updatedAt"].parse_time(),
            actor: parse_actor(source, &entry["actor"]),
            ticket: Some(ticket_at_event.clone()),
            changed,
            labels_added: added.map(|label| label["name"].scalar_to_string()).collect(),
            ..Event::default()
        }));
        ticket_at_event.status = parse_named(&entry["fromState"], &["name"]).or(ticket_at_event.status);
    }
    let at = issue["createdAt"].parse_time();
    let actor = parse_actor(source, &select_author(&issue["creator"], &issue["externalUserCreator"]));
    events.push(Event { key: "created".to_owned(), at, actor, ticket: Some(ticket_at_event), ..Event::default() });
    Ok(events)
}
