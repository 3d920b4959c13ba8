//! Verifies Jira webhooks and parses them into events.

use std::collections::HashSet;

use beckon_domain::Time;
use beckon_domain::event::{Comment, Event, UNNAMED_FIELD};
use beckon_domain::providers::EventKind;
use beckon_domain::ticket::Ticket;
use beckon_domain::util::config_values::Scalar;
use http::HeaderMap;
use serde::Deserialize;

use super::site::Site;
use super::types::{Audience, Issue, IssueComment, LinkType, User, build_actor, validate_id};
use crate::common::{MAX_NAMES, oversized};
use crate::providers::shared::comment::CommentChange;
use crate::signature;
use crate::traits::ParsedWebhook;

#[derive(Deserialize)]
struct EventName {
    #[serde(rename = "webhookEvent")]
    name: String,
}

#[derive(Deserialize)]
struct WebhookBody {
    #[serde(rename = "webhookEvent")]
    name: String,
    timestamp: Option<i64>,
    issue_event_type_name: Option<String>,
    user: Option<User>,
    issue: Option<Issue>,
    comment: Option<IssueComment>,
    changelog: Option<Changelog>,
    #[serde(rename = "issueLink")]
    link: Option<LinkChange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LinkChange {
    source_issue_id: Scalar,
    destination_issue_id: Scalar,
    issue_link_type: LinkType,
}

#[derive(Default, Deserialize)]
struct Changelog {
    id: Option<Scalar>,
    items: Option<Vec<Change>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    field: Option<String>,
    field_id: Option<String>,
    fieldtype: Option<String>,
    to: Option<Scalar>,
    from_string: Option<String>,
    to_string: Option<String>,
}

impl Change {
    /// Data Center sends only a field's display name, which for a built-in field equals its id.
    fn resolve_field_id(&self) -> Option<String> {
        let name =
            if self.fieldtype.as_deref() == Some("custom") { Some(UNNAMED_FIELD) } else { self.field.as_deref() };
        self.field_id.as_deref().or(name).map(str::to_lowercase)
    }

    /// Whether this changes the built-in `field`. A custom field can have the same name as a built-in one.
    fn is_field(&self, field: &str) -> bool {
        self.field.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(field))
            && self.fieldtype.as_deref() != Some("custom")
    }
}

const ISSUE_CREATED: &str = "jira:issue_created";
const ISSUE_UPDATED: &str = "jira:issue_updated";
const COMMENT_CREATED: &str = "comment_created";
const COMMENT_UPDATED: &str = "comment_updated";
pub const SUBSCRIBED_EVENTS: [&str; 6] =
    [ISSUE_CREATED, ISSUE_UPDATED, COMMENT_CREATED, COMMENT_UPDATED, "issuelink_created", "issuelink_deleted"];

pub const SIGNATURE_HEADER: &str = "x-hub-signature";

/// The value of [`SIGNATURE_HEADER`] that Jira would send with `body`.
pub fn sign(secret: &str, body: &[u8]) -> String {
    format!("sha256={}", signature::sign_hex(secret, body))
}

/// The timestamp is not checked, because Jira retries for over an hour. Deduplication catches a replay.
pub fn verify(secret: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), &'static str> {
    let header = headers.get(SIGNATURE_HEADER).ok_or("no X-Hub-Signature header; give the Jira webhook a secret")?;
    let digest = header.to_str().ok().and_then(|value| value.trim().strip_prefix("sha256="));
    match digest.ok_or("X-Hub-Signature is not of the form sha256=<hex>")? {
        digest if signature::verify_hex(secret, body, digest) => Ok(()),
        _ => Err("the signature does not match; the webhook's secret and the connection's must be the same"),
    }
}

pub fn parse(site: &Site, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    parse_json(site, bytes)
        .or_else(|error| replace_lone_surrogates(bytes).map_or(Err(error), |repaired| parse_json(site, &repaired)))
}

/// Jira can truncate a string inside a surrogate pair, and the remaining `\uD83D` is not valid JSON text. Replaces each
/// lone surrogate with U+FFFD. `None` if there are none.
fn replace_lone_surrogates(json: &[u8]) -> Option<Vec<u8>> {
    let unit = |index: usize| {
        u16::from_str_radix(str::from_utf8(json.get(index..index + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
    };
    let mut repaired = json.to_vec();
    let mut index = 0;
    while index < json.len() {
        index += match (unit(index), unit(index + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                repaired[index..index + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ if json[index] == b'\\' => 2,
            _ => 1,
        };
    }
    (repaired != json).then_some(repaired)
}

fn parse_json(site: &Site, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let is_subscribed = |name: &str| SUBSCRIBED_EVENTS.contains(&name);
    let bytes = &*oversized::reduce_webhook(bytes)?;
    match serde_json::from_slice::<WebhookBody>(bytes) {
        Ok(body) if is_subscribed(&body.name) => {
            Ok(ParsedWebhook { name: body.name.clone(), events: build_events(site, body, bytes)?, challenge: None })
        }
        Ok(WebhookBody { name, .. }) => Ok(ParsedWebhook { name, ..ParsedWebhook::default() }),
        // Other event types use the same field names with different types, so a failure matters only for subscribed
        // ones.
        Err(error) => match serde_json::from_slice::<EventName>(bytes) {
            Ok(EventName { name }) if !is_subscribed(&name) => Ok(ParsedWebhook { name, ..ParsedWebhook::default() }),
            _ => Err(error.to_string()),
        },
    }
}

fn build_events(site: &Site, body: WebhookBody, bytes: &[u8]) -> Result<Vec<Event>, String> {
    let WebhookBody { name, timestamp, issue_event_type_name, user, issue, comment, changelog, link } = body;
    let at = timestamp.map(Time::from_millis);
    if name.starts_with("issuelink") {
        let link = link.filter(|link| link.issue_link_type.is_blocking());
        let issue_ids = link.into_iter().flat_map(|link| [link.source_issue_id, link.destination_issue_id]);
        let tickets = issue_ids.map(|id| Issue { id, key: None, fields: None }.into_ticket(site));
        return tickets.map(|ticket| Ok(build_link_event(ticket?, at))).collect();
    }
    let mut issue = issue.or_else(|| infer_issue(comment.as_ref()?)).ok_or("the body has no issue")?;
    // A body without an issue key has no project either, so it may be from a service desk.
    let audience = if issue.is_on_service_desk() || issue.key.is_none() {
        Audience::MayIncludeCustomers
    } else {
        Audience::MembersOnly
    };
    let creator = issue.fields.as_mut().and_then(|fields| fields.creator.take());
    let context = IssueContext { ticket: issue.into_ticket(site)?, at, audience };
    match &*name {
        ISSUE_CREATED => Ok(vec![context.into_event("created".to_owned(), EventKind::IssueCreated, user.or(creator))]),
        ISSUE_UPDATED => {
            let subtype = issue_event_type_name.unwrap_or_default();
            let update = IssueUpdate { subtype, user, comment, changelog: changelog.unwrap_or_default() };
            build_update_events(context, update, bytes)
        }
        _ => {
            let change = if name == COMMENT_UPDATED { CommentChange::Edited } else { CommentChange::Created };
            Ok(vec![build_comment_event(context, comment.ok_or("the body has no comment")?, change)?])
        }
    }
}

/// What all events in one webhook have in common.
#[derive(Clone)]
struct IssueContext {
    ticket: Ticket,
    at: Option<Time>,
    audience: Audience,
}

impl IssueContext {
    fn into_event(self, key: String, kind: EventKind, user: Option<User>) -> Event {
        let actor = build_actor(user, self.audience);
        Event { key, kind, at: self.at, actor, ticket: Some(self.ticket), ..Event::default() }
    }
}

/// The rest of a `jira:issue_updated` webhook.
struct IssueUpdate {
    /// Its `issue_event_type_name`, or empty.
    subtype: String,
    user: Option<User>,
    comment: Option<IssueComment>,
    changelog: Changelog,
}

/// An update can include a comment. Its event key equals that of the `comment_created` webhook, so it is deduplicated.
fn build_update_events(context: IssueContext, update: IssueUpdate, bytes: &[u8]) -> Result<Vec<Event>, String> {
    let IssueUpdate { subtype, user, comment, changelog } = update;
    let items = changelog.items.unwrap_or_default();
    let mut events = Vec::new();
    if let Some(comment) = comment.filter(|_| subtype != "issue_comment_deleted") {
        let is_edit = subtype == "issue_comment_edited" || (subtype.is_empty() && comment.updated != comment.created);
        let change = if is_edit { CommentChange::Edited } else { CommentChange::Created };
        events.push(build_comment_event(context.clone(), comment, change)?);
    }
    let is_about_comment = !events.is_empty() || subtype.starts_with("issue_comment");
    if is_about_comment && items.iter().all(|item| item.is_field("comment")) {
        return Ok(events);
    }
    let key = match changelog.id {
        Some(id) => format!("change/{}", validate_id("changelog.id", id.0)?),
        None => format!("body/{}", signature::sha256_hex(bytes)),
    };
    let is_assignment = items.iter().any(|item| item.is_field("assignee") && item.to.is_some());
    let kind = if is_assignment { EventKind::IssueAssigned } else { EventKind::IssueUpdated };
    events.push(Event {
        changed: items.iter().filter_map(Change::resolve_field_id).collect(),
        labels_added: find_added_labels(&items),
        ..context.into_event(key, kind, user)
    });
    Ok(events)
}

/// A link webhook has neither the issues' fields nor an actor, so its event only triggers a refresh of `ticket`.
fn build_link_event(ticket: Ticket, at: Option<Time>) -> Event {
    let key = format!("links/{}", at.unwrap_or_default().millis());
    let context = IssueContext { ticket, at, audience: Audience::MembersOnly };
    Event { changed: vec![String::from("link")], ..context.into_event(key, EventKind::LinksChanged, None) }
}

/// Data Center can send a comment without its issue. The issue id is then parsed from the comment's `self` URL.
fn infer_issue(comment: &IssueComment) -> Option<Issue> {
    let id = comment.link.as_ref()?.rsplit_once("/comment/")?.0.rsplit_once("/issue/")?.1;
    Some(Issue { id: Scalar(id.to_owned()), key: None, fields: None })
}

fn build_comment_event(
    mut context: IssueContext,
    mut json: IssueComment,
    change: CommentChange,
) -> Result<Event, String> {
    let author = json.update_author.take().filter(|_| change.is_edit()).or(json.author.take());
    let updated_at = json.updated.as_ref().and_then(|time| time.parse().ok()).or(context.at).unwrap_or_default();
    let comment = Comment { edited: change.is_edit(), ..json.into_comment()? };
    // Customers cannot write internal or restricted comments.
    if comment.internal || comment.restriction.is_some() {
        context.audience = Audience::MembersOnly;
    }
    let key = change.format_event_key(&comment.id, Some(updated_at));
    Ok(Event { comment: Some(comment), ..context.into_event(key, EventKind::CommentAdded, author) })
}

/// Jira sends the complete label set before and after the change, separated by spaces.
fn find_added_labels(items: &[Change]) -> Vec<String> {
    let added = items.iter().filter(|item| item.is_field("labels")).flat_map(|item| {
        let before: HashSet<_> = item.from_string.iter().flat_map(|set| set.split(' ')).take(MAX_NAMES).collect();
        item.to_string.iter().flat_map(|set| set.split_whitespace()).filter(move |label| !before.contains(label))
    });
    added.take(MAX_NAMES).map(str::to_owned).collect()
}
