//! Converts Linear's users and issues, as webhooks and the API both return them.

use beckon_domain::event::{Actor, Membership};
use beckon_domain::ticket::{Field, Link, Named, Ticket};
use beckon_domain::util::text;
use serde_json::{Value, json};

use crate::common::json::{JsonExt, parse_named};
use crate::context::ConnectionRef;
use crate::providers::shared::issue_key::is_issue_key;
use crate::traits::{Status, StatusCategory};

pub fn parse_issue_url(link: &str) -> Option<String> {
    let link = url::Url::parse(link).ok().filter(|link| link.host_str() == Some("linear.app"))?;
    link.path_segments()?
        .skip_while(|segment| *segment != "issue")
        .nth(1)
        .filter(|key| is_issue_key(key))
        .map(str::to_owned)
}

pub fn parse_user(json: &Value) -> Option<Named> {
    parse_named(json, &["name", "displayName", "email"])
}

/// Only a lookup distinguishes a guest from a member. Without a token, every workspace account counts as a member.
pub fn parse_actor(source: ConnectionRef<'_>, json: &Value) -> Actor {
    let needs_lookup = source.connection.token.is_some() && !json["guest"].is_boolean();
    let (account, membership) = match (parse_user(json), &*json["type"].str_or_empty().to_lowercase()) {
        (None, _) => (Named { name: "Linear".to_owned(), ..Named::default() }, Membership::Bot),
        (Some(account), kind) if kind.contains("external") || json["guest"] == true => (account, Membership::Outsider),
        (Some(account), "" | "user") if json["app"] != true => {
            (account, if needs_lookup { Membership::Unknown } else { Membership::Member })
        }
        (Some(account), _) => (account, Membership::Bot),
    };
    Actor { account, membership, trust_level: None }
}

fn is_closed(state: &Value) -> bool {
    matches!(state["type"].str_or_empty(), "completed" | "canceled" | "duplicate")
}

/// Whether `issue` is in a cancelled state, or was deleted before it was completed.
pub fn is_cancelled(issue: &Value, is_deleted: bool) -> bool {
    (is_deleted || is_closed(&issue["state"])) && issue["state"]["type"] != "completed"
}

pub fn parse_status(state: &Value) -> Status {
    let category = if is_closed(state) {
        StatusCategory::Closed
    } else if state["type"] == "started" {
        StatusCategory::InProgress
    } else {
        StatusCategory::Open
    };
    Status { id: state["id"].scalar_to_string(), name: state["name"].scalar_to_string(), category }
}

/// Accepts both forms of a list: an array in webhooks, and a GraphQL connection with `nodes` in the API.
pub fn get_nodes(json: &Value) -> &[Value] {
    json.get("nodes").unwrap_or(json).array_or_empty()
}

/// `link` is any URL within the issue, used when the payload's issue has no `url`.
pub fn parse_ticket(source: ConnectionRef<'_>, issue: &Value, link: &str) -> Result<Ticket, String> {
    let url = issue["url"].as_str().unwrap_or(link).split('#').next().unwrap_or_default();
    let derived_key = format!("{}-{}", issue["team"]["key"].str_or_empty(), issue["number"].scalar_to_string());
    let key = [issue["identifier"].scalar_to_string(), derived_key]
        .into_iter()
        .find(|key| is_issue_key(key))
        .or_else(|| parse_issue_url(url));
    // The schema guarantees no order for `labels`. `labelIds` has the order that the UI shows.
    let mut labels: Vec<_> = get_nodes(&issue["labels"]).iter().collect();
    labels.sort_by_key(|label| issue["labelIds"].array_or_empty().iter().position(|id| *id == label["id"]));
    let blocking = get_nodes(&issue["inverseRelations"]).iter().filter(|relation| relation["type"] == "blocks");
    let parse_blocker = |relation: &Value| {
        let other = &relation["issue"];
        Ok(Link {
            id: other["id"].parse_id("inverseRelations.issue.id")?,
            key: other["identifier"].scalar_to_string(),
            closed: is_closed(&other["state"]),
        })
    };
    // A complete issue omits empty fields. The issue nested in a comment or an agent session omits nearly all fields.
    let is_partial = !issue["state"].is_object();
    let absent = [
        (Field::Key, key.is_none()),
        (Field::Project, !issue["team"].is_object()),
        (Field::Status, is_partial),
        (Field::Assignee, is_partial || (issue["assigneeId"].is_string() && !issue["assignee"].is_object())),
        (Field::Labels, is_partial || labels.len() < issue["labelIds"].array_or_empty().len()),
        (Field::Description, is_partial && !issue["description"].is_string()),
        (Field::Blockers, issue["inverseRelations"].is_null()),
        (Field::Priority, !issue["priorityLabel"].is_string()),
    ];
    Ok(Ticket {
        url: url.to_owned(),
        project: parse_named(&issue["team"], &["key", "name"]),
        status: parse_named(&issue["state"], &["name"]),
        closed: is_closed(&issue["state"]) || issue["trashed"] == true,
        cancelled: is_cancelled(issue, issue["trashed"] == true),
        assignee: parse_user(&issue["assignee"]).or_else(|| parse_named(&json!({"id": issue["assigneeId"]}), &[])),
        author: parse_user(&issue["creator"]),
        labels: labels.into_iter().map(|label| label["name"].scalar_to_string()).collect(),
        priority: issue["priorityLabel"].as_str().map(|name| text::to_single_line(name, 100)),
        summary: issue["title"].scalar_to_string(),
        description: issue["description"].scalar_to_string(),
        blockers: blocking.map(parse_blocker).collect::<Result<_, String>>()?,
        missing: absent.into_iter().filter(|(_, absent)| *absent).map(|(field, _)| field).collect(),
        ..source.new_ticket(issue["id"].parse_id("issue.id")?, key.unwrap_or_default())
    })
}
