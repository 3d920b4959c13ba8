//! Serde types that Jira's webhooks and API responses share.

use beckon_domain::event::{Actor, Comment, Membership, Restriction};
use beckon_domain::providers::Source;
use beckon_domain::ticket::{Field, Link, Named, Ticket};
use beckon_domain::util::config_values::Scalar;
use beckon_domain::util::text;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::adf;
use super::site::Site;
use super::wiki::{self, Mentions};
use crate::common::json::JsonExt;
use crate::common::status_names::is_cancellation_name;
use crate::traits::{Status, StatusCategory};

/// A field that may be absent (`None`) or null (`Some(None)`).
type Nullable<T> = Option<Option<T>>;

fn deserialize_nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Nullable<T>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    account_id: Option<String>,
    account_type: Option<String>,
    key: Option<String>,
    name: Option<String>,
    display_name: Option<String>,
    email_address: Option<String>,
}

impl User {
    /// Cloud identifies a user by account id. Data Center has an immutable key, and a login that mentions use.
    pub fn into_named(self) -> Named {
        let mut ids = [self.account_id, self.key, self.name].into_iter().flatten();
        let id = ids.next().unwrap_or_default();
        let mut aliases: Vec<_> = ids.chain(self.email_address).filter(|alias| *alias != id).collect();
        aliases.dedup();
        Named { name: self.display_name.unwrap_or_else(|| id.clone()), id, aliases }
    }
}

/// Whether a user with an ordinary account can be a customer.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    MembersOnly,
    /// In a service desk project, a portal customer's account looks like a member's.
    MayIncludeCustomers,
}

pub fn build_actor(user: Option<User>, audience: Audience) -> Actor {
    let user = user.unwrap_or_default();
    let membership = match user.account_type.as_deref() {
        Some("app") => Membership::Bot,
        Some("customer") => Membership::Outsider,
        _ if audience == Audience::MayIncludeCustomers => Membership::Unknown,
        _ => Membership::Member,
    };
    let account = user.into_named();
    if account.id.is_empty() {
        let account = Named { name: "An anonymous visitor".to_owned(), ..account };
        return Actor { account, membership: Membership::Outsider, trust_level: None };
    }
    Actor { account, membership, trust_level: None }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedEntity {
    id: Option<Scalar>,
    key: Option<String>,
    name: Option<String>,
    project_type_key: Option<String>,
    status_category: Option<StatusCategoryField>,
}

#[derive(Deserialize)]
struct StatusCategoryField {
    key: Option<String>,
}

pub fn parse_status(status: &Value) -> Status {
    let category = match status["statusCategory"]["key"].str_or_empty() {
        "done" => StatusCategory::Closed,
        "indeterminate" => StatusCategory::InProgress,
        _ => StatusCategory::Open,
    };
    Status { id: status["id"].scalar_to_string(), name: status["name"].scalar_to_string(), category }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IssueLink {
    #[serde(rename = "type")]
    kind: Option<LinkType>,
    inward_issue: Option<Box<Issue>>,
}

#[derive(Deserialize)]
pub struct LinkType {
    name: Option<String>,
    #[serde(alias = "inwardName")]
    inward: Option<String>,
}

impl LinkType {
    pub fn is_blocking(&self) -> bool {
        let equals = |name: &Option<String>, expected: &str| {
            name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(expected))
        };
        equals(&self.name, "Blocks") || equals(&self.inward, "is blocked by")
    }
}

impl IssueLink {
    /// In an issue's `issuelinks`, the `inwardIssue` of a Blocks link is the issue that blocks it.
    fn into_blocker(self) -> Option<Result<Link, String>> {
        let Issue { id, key, fields } =
            *self.inward_issue.filter(|_| self.kind.is_some_and(|kind| kind.is_blocking()))?;
        let closed = fields.and_then(|fields| fields.status).is_some_and(|status| status.is_closed());
        Some(validate_id("a link's id", id.0).map(|id| Link {
            key: text::to_single_line(key.as_ref().unwrap_or(&id), 128),
            id,
            closed,
        }))
    }
}

impl NamedEntity {
    fn is_closed(&self) -> bool {
        self.status_category.as_ref().is_some_and(|category| category.key.as_deref() == Some("done"))
    }

    /// A project's key becomes its name, and its title an alias.
    pub fn into_named(self) -> Named {
        let mut names = [self.key, self.name].into_iter().flatten();
        let name = names.next().unwrap_or_default();
        Named { id: self.id.unwrap_or_default().0, name, aliases: names.collect() }
    }
}

#[derive(Deserialize)]
pub struct Issue {
    pub id: Scalar,
    pub key: Option<String>,
    pub fields: Option<Fields>,
}

#[derive(Default, Deserialize)]
pub struct Fields {
    project: Option<NamedEntity>,
    #[serde(default, deserialize_with = "deserialize_nullable")]
    priority: Nullable<Value>,
    #[serde(default, deserialize_with = "deserialize_nullable")]
    components: Nullable<Value>,
    #[serde(default)]
    resolution: Value,
    issuetype: Option<NamedEntity>,
    status: Option<NamedEntity>,
    #[serde(default, deserialize_with = "deserialize_nullable")]
    assignee: Nullable<User>,
    #[serde(default, deserialize_with = "deserialize_nullable")]
    labels: Nullable<Vec<String>>,
    summary: Option<String>,
    #[serde(default, deserialize_with = "deserialize_nullable")]
    description: Nullable<Value>,
    issuelinks: Option<Vec<IssueLink>>,
    pub creator: Option<User>,
}

impl Fields {
    /// Both names count: a workflow may have one final status and several resolutions, or the reverse.
    fn is_cancelled(&self) -> bool {
        self.status.as_ref().filter(|status| status.is_closed()).is_some_and(|status| {
            status.name.as_deref().into_iter().chain(self.resolution["name"].as_str()).any(is_cancellation_name)
        })
    }
}

/// The value of the `fields` query parameter for reading an issue.
pub const ISSUE_FIELDS: &str =
    "project,issuetype,status,assignee,labels,summary,description,issuelinks,priority,components,resolution";

impl Issue {
    pub fn is_on_service_desk(&self) -> bool {
        let project = self.fields.as_ref().and_then(|fields| fields.project.as_ref());
        project.is_some_and(|project| project.project_type_key.as_deref() == Some("service_desk"))
    }

    pub fn into_ticket(self, site: &Site) -> Result<Ticket, String> {
        let fields = self.fields.unwrap_or_default();
        let absent = [
            (Field::Key, self.key.is_none()),
            (Field::Project, fields.project.is_none()),
            (Field::IssueType, fields.issuetype.is_none()),
            (Field::Status, fields.status.is_none()),
            (Field::Assignee, fields.assignee.is_none()),
            (Field::Labels, fields.labels.is_none()),
            (Field::Summary, fields.summary.is_none()),
            (Field::Description, fields.description.is_none()),
            (Field::Blockers, fields.issuelinks.is_none()),
            (Field::Priority, fields.priority.is_none()),
            (Field::Components, fields.components.is_none()),
        ];
        let cancelled = fields.is_cancelled();
        let key = self.key.map(|key| validate_id("issue.key", key)).transpose()?;
        Ok(Ticket {
            source: Source::Jira,
            site: site.name.clone(),
            id: validate_id("issue.id", self.id.0)?,
            url: key.as_ref().map(|key| format!("{}/browse/{key}", site.url)).unwrap_or_default(),
            key: key.unwrap_or_default(),
            project: fields.project.map(NamedEntity::into_named),
            issue_type: fields.issuetype.map(NamedEntity::into_named),
            closed: fields.status.as_ref().is_some_and(NamedEntity::is_closed),
            cancelled,
            blockers: fields
                .issuelinks
                .into_iter()
                .flatten()
                .filter_map(IssueLink::into_blocker)
                .collect::<Result<_, _>>()?,
            status: fields.status.map(NamedEntity::into_named),
            assignee: fields.assignee.flatten().map(User::into_named),
            labels: fields.labels.flatten().unwrap_or_default(),
            components: fields.components.flatten().unwrap_or_default().collect_field("name"),
            priority: fields.priority.flatten().unwrap_or_default()["name"]
                .as_str()
                .map(|name| text::to_single_line(name, 100)),
            summary: fields.summary.unwrap_or_default(),
            description: convert_rich_text(fields.description.flatten()),
            missing: absent.into_iter().filter(|(_, absent)| *absent).map(|(field, _)| field).collect(),
            ..Ticket::default()
        })
    }
}

/// Ids are used in storage keys and URL paths, so only letters, digits, `-` and `_` are accepted.
pub fn validate_id(field: &str, id: String) -> Result<String, String> {
    let is_valid = (1..=128).contains(&id.len()) && id.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_');
    if is_valid { Ok(id) } else { Err(format!("{field} is not a Jira id (1 to 128 letters, digits, `-` or `_`)")) }
}

/// Webhooks and API version 2 send wiki markup; version 3 sends a document.
fn convert_rich_text(body: Option<Value>) -> String {
    match body {
        Some(Value::String(text)) => text,
        Some(document) => adf::to_wiki(&document),
        None => String::new(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IssueComment {
    pub id: Scalar,
    #[serde(rename = "self")]
    pub link: Option<String>,
    pub author: Option<User>,
    pub update_author: Option<User>,
    body: Option<Value>,
    pub created: Option<String>,
    pub updated: Option<String>,
    jsd_public: Option<bool>,
    pub visibility: Option<Restriction>,
}

impl IssueComment {
    pub fn into_comment(self) -> Result<Comment, String> {
        let body = convert_rich_text(self.body);
        let Mentions { account_ids, handles } = wiki::find_mentions(&body);
        Ok(Comment {
            id: validate_id("comment.id", self.id.0)?,
            body,
            mentions: account_ids,
            handles,
            internal: self.jsd_public == Some(false),
            restriction: self.visibility,
            ..Comment::default()
        })
    }
}
