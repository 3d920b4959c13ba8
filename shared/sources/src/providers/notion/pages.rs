//! Parses Notion pages and comments into tickets, observations and events.

use std::collections::BTreeMap;

use beckon_domain::event::{Actor, Comment, Event, Membership};
use beckon_domain::polling::snapshot::{PageChange, PageObservation, PropertyDigest};
use beckon_domain::providers::EventKind;
use beckon_domain::providers::notion::NotionConfig;
use beckon_domain::ticket::{Field, Link, Named, Ticket};
use beckon_domain::util::text;
use serde_json::Value;
use url::Url;

use crate::common::json::{JsonExt, parse_named};
use crate::common::status_names::is_cancellation_name;
use crate::context::ConnectionRef;
use crate::markup::mentions;
use crate::signature;
use crate::traits::{Status, StatusCategory};

/// Property types whose values change without an edit. A file's URL is signed again on each read.
const VOLATILE_PROPERTY_TYPES: [&str; 7] =
    ["formula", "rollup", "last_edited_time", "last_edited_by", "files", "button", "verification"];
/// A page does not include its status's group, so closed statuses are recognised by name.
const CLOSED_STATUS_NAMES: [&str; 12] = [
    "done",
    "complete",
    "completed",
    "closed",
    "resolved",
    "fixed",
    "shipped",
    "cancelled",
    "canceled",
    "archived",
    "won't do",
    "won't fix",
];

fn is_closed(status: &str) -> bool {
    CLOSED_STATUS_NAMES.contains(&&*text::fold_case(status.trim_matches(|c: char| !c.is_alphanumeric())))
}

/// `schema` is the data source's status property, which assigns `option` to a group.
pub fn parse_status(option: &Value, schema: &Value) -> Status {
    let groups = get_property_value(schema)["groups"].array_or_empty();
    // The groups are always To-do, In progress and Complete, in that order.
    let category = match groups.iter().position(|group| group["option_ids"].array_or_empty().contains(&option["id"])) {
        _ if is_closed(option["name"].str_or_empty()) => StatusCategory::Closed,
        Some(2) => StatusCategory::Closed,
        Some(1) => StatusCategory::InProgress,
        _ => StatusCategory::Open,
    };
    Status { id: option["id"].scalar_to_string(), name: option["name"].scalar_to_string(), category }
}

pub fn to_plain_text(rich_text: &Value) -> String {
    rich_text.array_or_empty().iter().map(|item| item["plain_text"].str_or_empty()).collect()
}

/// Finds the property of a page or data source that corresponds to `field`: by its configured or default name, or else,
/// if none is configured, the only property of the matching type.
pub fn find_property<'a>(source: ConnectionRef<'_>, json: &'a Value, field: Field) -> &'a Value {
    let configured = NotionConfig::new(source.connection).properties.cloned().unwrap_or_default();
    let (configured, default_names, property_type): (_, &[&str], _) = match field {
        Field::IssueType => (configured.issue_type, &["Type"], ""),
        Field::Assignee => (configured.assignee, &["Assignee"], "people"),
        Field::Status => (configured.status, &["Status"], "status"),
        Field::Labels => (configured.labels, &["Tags"], ""),
        Field::Priority => (configured.priority, &["Priority"], ""),
        Field::Components => (configured.components, &["Components", "Component"], ""),
        Field::Blockers => (configured.blocked_by, &["Blocked by"], ""),
        Field::Key => (None, &[], "unique_id"),
        _ => (None, &[], "title"),
    };
    let properties = || json["properties"].as_object().into_iter().flatten();
    let find_by_name = |expected_name: &str| {
        properties().find(|(name, candidate)| {
            !expected_name.is_empty() && (text::eq_ignore_case(name, expected_name) || candidate["id"] == expected_name)
        })
    };
    let by_name = match &configured {
        Some(name) => find_by_name(name),
        None => default_names.iter().copied().find_map(find_by_name),
    };
    let mut by_type = properties().filter(|(_, candidate)| configured.is_none() && candidate["type"] == property_type);
    by_name.or(by_type.next().filter(|_| by_type.next().is_none())).map_or(&Value::Null, |(_, candidate)| candidate)
}

pub fn get_property_value(property: &Value) -> &Value {
    &property[property["type"].str_or_empty()]
}

/// Lists the options, users or related pages in `property`.
fn list_property_items(property: &Value) -> Vec<Named> {
    let items = if get_property_value(property).is_array() {
        get_property_value(property).array_or_empty()
    } else {
        std::slice::from_ref(get_property_value(property))
    };
    let parse_item = |item: &Value| {
        let aliases = Vec::from_iter(item["person"]["email"].as_str().map(str::to_owned));
        parse_named(item, &["name"]).map(|user| Named { aliases, ..user })
    };
    items.iter().filter_map(parse_item).collect()
}

fn parse_actor(json: &Value) -> Actor {
    Actor {
        account: parse_named(json, &["name"]).unwrap_or_default(),
        membership: Membership::Unknown,
        trust_level: None,
    }
}

pub fn get_data_source_id(page: &Value) -> Option<String> {
    page["parent"]["data_source_id"].to_valid_id()
}

/// The description and the blockers' statuses need further requests, so they are marked missing. `data_source_title` is
/// the title of the page's data source.
pub fn parse_ticket(source: ConnectionRef<'_>, page: &Value, data_source_title: &str) -> Result<Ticket, String> {
    let id = page["id"].parse_id("page.id")?;
    let get_property = |field| find_property(source, page, field);
    let number = get_property_value(get_property(Field::Key));
    let status = list_property_items(get_property(Field::Status)).into_iter().next();
    let key = number["prefix"].as_str().map_or(id.clone(), |prefix| {
        format!("{}-{}", text::to_single_line(prefix, 50), number["number"].scalar_to_string())
    });
    // A page can have several assignees. The others become aliases of the first, so that filters match any of them.
    let mut assignees = list_property_items(get_property(Field::Assignee)).into_iter();
    let assignee = assignees.next().map(|mut first| {
        first.aliases.extend(assignees.flat_map(|other| [other.id, other.name].into_iter().chain(other.aliases)));
        first
    });
    let blockers: Vec<_> = list_property_items(get_property(Field::Blockers))
        .into_iter()
        .map(|item| Link { key: item.id.clone(), id: item.id, closed: false })
        .collect();
    let aliases =
        |id: &str| [id.replace('-', ""), page["parent"]["database_id"].scalar_to_string().replace('-', "")].into();
    let list_names = |field| list_property_items(get_property(field)).into_iter().map(|item| item.name);
    let closed_status = status.as_ref().filter(|status| is_closed(&status.name));
    let is_in_trash = page["in_trash"] == true;
    Ok(Ticket {
        url: page["url"].scalar_to_string(),
        project: get_data_source_id(page).map(|id| Named {
            name: if data_source_title.is_empty() { id.clone() } else { data_source_title.to_owned() },
            aliases: aliases(&id),
            id,
        }),
        issue_type: list_property_items(get_property(Field::IssueType)).into_iter().next(),
        closed: is_in_trash || closed_status.is_some(),
        cancelled: closed_status.map_or(is_in_trash, |status| is_cancellation_name(&status.name)),
        status,
        assignee,
        labels: list_names(Field::Labels).collect(),
        components: list_names(Field::Components).collect(),
        priority: list_names(Field::Priority).next_back(),
        summary: to_plain_text(get_property_value(get_property(Field::Summary))),
        author: parse_named(&page["created_by"], &["name"]),
        missing: [Field::Description].into_iter().chain((!blockers.is_empty()).then_some(Field::Blockers)).collect(),
        blockers,
        ..source.new_ticket(id, key)
    })
}

pub fn parse_observation(
    source: ConnectionRef<'_>,
    page: &Value,
    data_source_title: &str,
) -> Result<PageObservation, String> {
    let known_fields = [
        (Field::Status, "status"),
        (Field::Assignee, "assignee"),
        (Field::Labels, "labels"),
        (Field::Blockers, "link"),
    ];
    let known_fields = known_fields.map(|(field, name)| (&find_property(source, page, field)["id"], name));
    let mut values = BTreeMap::new();
    for (name, page_property) in page["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, page_property)| !VOLATILE_PROPERTY_TYPES.contains(&page_property["type"].str_or_empty()))
    {
        // Ids are hashed, not names, so renaming an option or a user is not a change to the page.
        let ids: Vec<_> = list_property_items(page_property).into_iter().map(|item| item.id).collect();
        let content = match get_property_value(page_property) {
            _ if !ids.is_empty() => ids.join(" "),
            Value::Null | Value::Bool(false) => continue,
            Value::Array(_) => to_plain_text(get_property_value(page_property)),
            other => other.to_string(),
        };
        let name = known_fields
            .iter()
            .find(|(id, _)| **id == page_property["id"])
            .map_or_else(|| text::fold_case(name), |(_, name)| (*name).to_owned());
        values.extend((!content.is_empty()).then(|| {
            let digest = signature::sha256_hex(content.as_bytes())[..16].to_owned();
            (page_property["id"].scalar_to_string(), PropertyDigest { field: name, digest })
        }));
    }
    if page["in_trash"] == true {
        values.insert("in trash".to_owned(), PropertyDigest { field: "status".to_owned(), digest: String::new() });
    }
    let parse_change = |prefix: &str| {
        let at =
            page[format!("{prefix}_time")].parse_time().ok_or("the page has no created_time or last_edited_time")?;
        Ok::<_, String>(PageChange { at, actor: parse_actor(&page[format!("{prefix}_by")]) })
    };
    Ok(PageObservation {
        ticket: parse_ticket(source, page, data_source_title)?,
        created: parse_change("created")?,
        edited: parse_change("last_edited")?,
        values,
    })
}

pub fn parse_comment_event(page_ticket: Ticket, json: &Value) -> Result<Event, String> {
    let id = json["id"].parse_id("comment.id")?;
    let items = json["rich_text"].array_or_empty();
    let text_items = items.iter().filter(|item| item["annotations"]["code"] != true);
    let text_fragments: Vec<_> = text_items
        .clone()
        .filter(|item| item["type"] == "text")
        .map(|item| item["plain_text"].str_or_empty())
        .collect();
    let mut author = parse_actor(&json["created_by"]);
    if let Some(name) = json["display_name"]["resolved_name"].as_str() {
        author.account.name = name.to_owned();
    }
    if json["display_name"]["type"] == "integration" {
        author.membership = Membership::Bot;
    }
    let comment = Comment {
        body: mentions::join_with_leading_mention(
            items.first().map(|first| first["mention"]["user"]["id"].scalar_to_string()),
            items.iter().map(|item| item["plain_text"].scalar_to_string()),
        ),
        mentions: text_items.filter_map(|item| item["mention"]["user"]["id"].to_valid_id()).collect(),
        handles: mentions::find_handles(&text_fragments.join(" ")),
        thread: json["discussion_id"].to_valid_id(),
        id,
        ..Comment::default()
    };
    let key = format!("comment/{}", comment.id);
    let kind = EventKind::CommentAdded;
    Ok(Event { key, kind, actor: author, ticket: Some(page_ticket), comment: Some(comment), ..Event::default() })
}

/// Extracts a page's id from `reference`, which is the id itself or the page's URL.
pub fn parse_page_id(reference: &str) -> Option<String> {
    let url = Url::parse(reference).ok();
    let is_notion_host =
        |host: &str| ["notion.so", "notion.com", "notion.site"].iter().any(|domain| host.ends_with(domain));
    let text_with_id = match &url {
        Some(url) if !url.host_str().is_some_and(is_notion_host) => return None,
        Some(url) => url.query_pairs().find(|(name, _)| name == "p").map_or(url.path().into(), |(_, id)| id),
        None => reference.into(),
    };
    let compact = text_with_id.replace('-', "").to_lowercase();
    let id = compact.get(compact.len().checked_sub(32)?..).filter(|id| hex::decode(id).is_ok())?;
    (url.is_some() || compact.len() == 32)
        .then(|| [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-"))
}
