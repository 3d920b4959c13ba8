//! Tickets: the issue, page, pull request, branch or design thread that work is done on and reported to.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::TicketId;
use crate::providers::Source;
use crate::util::string_enum::impl_string_enum;
use crate::util::text;

/// A provider's entity, with its id and display name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Named {
    pub id: String,
    pub name: String,
    /// Alternative names, such as a project's title or a user's login.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
}

impl Named {
    pub fn matches_name(&self, expected: &str) -> bool {
        [&self.id, &self.name].into_iter().chain(&self.aliases).any(|name| text::eq_ignore_case(name, expected))
    }

    /// The names that can follow `@` in a mention.
    pub fn list_logins(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.aliases).map(|name| name.trim_end_matches("[bot]"))
    }

    /// Like [`Named::matches_name`], but ignores the display name, which anyone can choose.
    pub fn has_id(&self, id: &str) -> bool {
        !id.is_empty()
            && std::iter::once(&self.id).chain(&self.aliases).any(|candidate| text::eq_ignore_case(candidate, id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Key,
    Project,
    IssueType,
    Status,
    Assignee,
    Labels,
    Summary,
    Description,
    Blockers,
    Author,
    Code,
    Priority,
    Components,
}

impl_string_enum!(Field);

/// The git refs of a pull request, a push or a check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Code {
    pub branch: String,
    /// Empty unless this is a pull request.
    pub base_branch: String,
    pub sha: String,
    /// The branch is in another repository.
    pub fork: bool,
    pub draft: bool,
}

impl Code {
    pub fn is_pull_request(&self) -> bool {
        !self.base_branch.is_empty()
    }
}

/// Another ticket on the same site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub id: String,
    pub key: String,
    pub closed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Ticket {
    pub source: Source,
    /// The provider's host, and path if it has one.
    pub site: String,
    /// The only connection that can access the ticket, on a site that many organisations share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// The provider's id, which does not change when the ticket moves between projects.
    pub id: String,
    pub key: String,
    pub url: String,
    pub project: Option<Named>,
    pub issue_type: Option<Named>,
    pub status: Option<Named>,
    /// Whether `status` is a terminal status.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub closed: bool,
    /// It was closed without being done.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    pub assignee: Option<Named>,
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<String>,
    pub summary: String,
    pub description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// The tickets that must be finished before this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Link>,
    /// The fields that the provider omitted, as opposed to empty ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Field>,
}

impl Ticket {
    /// A permanent identifier that is unique across providers and sites.
    pub fn identity(&self) -> TicketId {
        self.get_sibling_identity(&self.id)
    }

    /// The identity of another ticket on the same site.
    pub fn get_sibling_identity(&self, id: &str) -> TicketId {
        format_identity(self.source, &self.site, id)
    }

    /// The number of an issue or a pull request, whose id on a code host is `{repository id}.{kind}.{number}`.
    pub fn get_number(&self) -> &str {
        self.id.rsplit('.').next().unwrap_or_default()
    }

    pub fn is_missing(&self, field: Field) -> bool {
        self.missing.contains(&field)
    }

    /// Copies the missing fields from `fetched`. The event's own fields are kept, because they describe the time of the
    /// event.
    pub fn fill_missing_fields(&mut self, fetched: &Ticket) {
        for field in std::mem::take(&mut self.missing) {
            self.copy_field(field, fetched);
        }
    }

    /// Like [`Ticket::fill_missing_fields`], but a field that `older` also lacks stays missing.
    pub fn fill_from_older_version(&mut self, older: &Ticket) {
        for field in std::mem::take(&mut self.missing) {
            if older.is_missing(field) {
                self.missing.push(field);
            } else {
                self.copy_field(field, older);
            }
        }
    }

    fn copy_field(&mut self, field: Field, fetched: &Ticket) {
        match field {
            Field::Key => {
                self.key.clone_from(&fetched.key);
                self.url.clone_from(&fetched.url);
            }
            Field::Project => self.project.clone_from(&fetched.project),
            Field::IssueType => self.issue_type.clone_from(&fetched.issue_type),
            Field::Status => {
                self.status.clone_from(&fetched.status);
                self.closed = fetched.closed;
                self.cancelled = fetched.cancelled;
            }
            Field::Blockers => self.blockers.clone_from(&fetched.blockers),
            Field::Assignee => self.assignee.clone_from(&fetched.assignee),
            Field::Labels => self.labels.clone_from(&fetched.labels),
            Field::Author => self.author.clone_from(&fetched.author),
            Field::Code => self.code.clone_from(&fetched.code),
            Field::Summary => self.summary.clone_from(&fetched.summary),
            Field::Description => self.description.clone_from(&fetched.description),
            Field::Priority => self.priority.clone_from(&fetched.priority),
            Field::Components => self.components.clone_from(&fetched.components),
        }
    }

    /// Truncates the long texts to their stored size. Returns whether anything was truncated.
    pub fn truncate_text(&mut self) -> bool {
        text::truncate(&mut self.summary, 2 * 1024) | text::truncate(&mut self.description, 64 * 1024)
    }

    /// Reverses [`Ticket::truncate_text`] for each text that is a truncation of `original`'s. An edited text is kept.
    pub fn restore_text(&mut self, original: &Ticket) {
        let mut truncated = original.clone();
        truncated.truncate_text();
        if self.summary == truncated.summary {
            self.summary.clone_from(&original.summary);
        }
        if self.description == truncated.description {
            self.description.clone_from(&original.description);
        }
    }

    /// Whether each word of `query` occurs in the ticket's text or names.
    pub fn matches_query(&self, query: &str) -> bool {
        let named = [&self.issue_type, &self.status, &self.assignee].into_iter().flatten().map(|named| &named.name);
        let searchable = [&self.key, &self.summary, &self.description]
            .into_iter()
            .chain(&self.labels)
            .chain(&self.components)
            .chain(&self.priority)
            .chain(named);
        let searchable = text::fold_case(&searchable.map(String::as_str).collect::<Vec<_>>().join(" "));
        text::fold_case(query).split_whitespace().all(|word| searchable.contains(word))
    }

    /// The name and value of each of [`INPUT_NAMES`].
    pub fn list_inputs(&self) -> impl Iterator<Item = (String, String)> {
        let values = [
            self.url.clone(),
            self.key.clone(),
            get_name(&self.project).unwrap_or_default(),
            get_name(&self.issue_type).unwrap_or_default(),
            get_name(&self.assignee).unwrap_or_default(),
            get_name(&self.status).unwrap_or_default(),
        ];
        INPUT_NAMES.into_iter().map(str::to_owned).zip(values)
    }

    pub fn to_brief(&self) -> TicketBrief {
        TicketBrief {
            source: self.source,
            id: self.id.clone(),
            key: self.key.clone(),
            url: self.url.clone(),
            summary: self.summary.clone(),
            project: get_name(&self.project),
            issue_type: get_name(&self.issue_type),
            status: get_name(&self.status),
            assignee: get_name(&self.assignee),
            code: self.code.clone(),
        }
    }
}

impl TicketBrief {
    /// Whether this is the branch of a push or a check, which has no pull request to comment on.
    pub fn is_branch(&self) -> bool {
        self.source.is_code_host() && self.id.contains(".ref.")
    }
}

/// The identity of the ticket with the provider's `id`. See [`Ticket::identity`].
pub fn format_identity(source: Source, site: &str, id: &str) -> TicketId {
    TicketId::new(format!("{source}/{site}/{id}"))
}

/// The last path segment of `identity`, which is the provider's id unless that contains a slash.
pub fn get_id_from_identity(identity: &TicketId) -> &str {
    identity.rsplit('/').next().unwrap_or_default()
}

fn get_name(named: &Option<Named>) -> Option<String> {
    named.as_ref().map(|named| named.name.clone())
}

/// The inputs that every job on a ticket receives.
pub const INPUT_NAMES: [&str; 6] = ["ticket_url", "ticket_key", "project", "issue_type", "assignee", "status"];

/// A ticket without its long text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TicketBrief {
    pub source: Source,
    pub id: String,
    pub key: String,
    pub url: String,
    pub summary: String,
    pub project: Option<String>,
    pub issue_type: Option<String>,
    pub status: Option<String>,
    pub assignee: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}
