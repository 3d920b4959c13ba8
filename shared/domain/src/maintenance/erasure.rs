//! Which records contain data of the ticket or person that `beckon erase` removes.

use crate::ValidationError;
use crate::config::Config;
use crate::event::{Comment, Event};
use crate::job::{FollowUpTarget, Job};
use crate::origin::JobOrigin;
use crate::polling::snapshot::Snapshot;
use crate::request::Request;
use crate::ticket::{Named, Ticket, get_id_from_identity};
use crate::util::json::RawJson;
use crate::util::text;
use crate::util::validation::{has_identifier_length, require};

#[derive(Clone, Debug)]
pub enum ErasureSubject {
    /// A ticket's key.
    Ticket(String),
    /// An account's id or login. Never a display name, which is not unique.
    Person(String),
}

/// Matches names such as `id`, `user_ids` and `ownerId`, but not `paid`.
fn is_id_field_name(name: &str) -> bool {
    let name = name.strip_suffix('s').unwrap_or(name);
    name == "id" || ["_id", "-id", "Id", "ID"].iter().any(|suffix| name.ends_with(suffix))
}

impl ErasureSubject {
    /// `account` may have the audit log's form, `connection:id`.
    pub fn parse(config: &Config, ticket: Option<&str>, account: Option<&str>) -> Result<Self, ValidationError> {
        let (field, name) = match (ticket, account) {
            (Some(key), None) => ("ticket", key.trim()),
            (None, Some(id)) => {
                let prefixed = id.trim().split_once(':').filter(|(name, _)| config.connections.contains_key(*name));
                ("person", prefixed.map_or(id.trim(), |(_, id)| id))
            }
            _ => return Err(ValidationError::new("", "give either `ticket` or `person`")),
        };
        require(has_identifier_length(name), field, "give 1 to 200 bytes")?;
        require(!name.contains("://"), field, "is a link; give the key or the id itself")?;
        Ok(if ticket.is_some() { Self::Ticket(name.to_owned()) } else { Self::Person(name.to_owned()) })
    }

    pub fn is_key(&self, key: &str) -> bool {
        matches!(self, Self::Ticket(expected) if text::eq_ignore_case(expected, key))
    }

    pub fn is_account_id(&self, id: &str) -> bool {
        matches!(self, Self::Person(expected) if text::eq_ignore_case(expected, id))
    }

    fn is_account(&self, account: &Named) -> bool {
        matches!(self, Self::Person(id) if account.has_id(id))
    }

    fn is_mentioned(&self, comment: &Comment) -> bool {
        comment.mentions.iter().chain(&comment.handles).any(|mention| self.is_account_id(mention))
    }

    fn is_in_ticket(&self, ticket: &Ticket) -> bool {
        match self {
            Self::Ticket(_) => self.is_key(&ticket.key),
            Self::Person(_) => ticket.assignee.iter().chain(&ticket.author).any(|account| self.is_account(account)),
        }
    }

    /// Whether an application's JSON has a string equal to the key or id. A number matches only in a field that is
    /// named as an id: elsewhere it is more likely an amount.
    pub fn is_in_json(&self, json: RawJson<'_>) -> bool {
        let (Self::Ticket(expected) | Self::Person(expected)) = self;
        let is_expected_number =
            |value: RawJson<'_>| value.as_number().is_some_and(|number| number.to_string() == *expected);
        json.as_str().is_some_and(|string| text::eq_ignore_case(&string, expected))
            || json.iter_items().any(|item| self.is_in_json(item))
            || json.iter_fields().any(|(name, field)| {
                (is_id_field_name(&name) && field.iter_items().chain([field]).any(is_expected_number))
                    || self.is_in_json(field)
            })
    }

    /// For a `body` that may not be valid JSON.
    pub fn is_in_bytes(&self, body: &[u8]) -> bool {
        let (Self::Ticket(expected) | Self::Person(expected)) = self;
        String::from_utf8_lossy(body).to_lowercase().contains(&format!("\"{}\"", expected.to_lowercase()))
            || RawJson::parse(body).is_ok_and(|json| self.is_in_json(json))
    }

    pub fn is_in_event(&self, event: &Event) -> bool {
        self.is_account(&event.actor.account)
            || event.ticket.iter().chain(event.linked.iter().flatten()).any(|ticket| self.is_in_ticket(ticket))
            || event.comment.iter().any(|comment| self.is_mentioned(comment))
            || event.payload.iter().any(|payload| self.is_in_json(payload.as_raw()))
    }

    pub fn is_in_work(&self, ticket: Option<&Ticket>, origin: &JobOrigin) -> bool {
        let mut accounts = origin.actor.iter().chain(origin.user_request.iter().map(|request| &request.person));
        accounts.any(|account| self.is_account(account))
            || ticket.is_some_and(|ticket| self.is_in_ticket(ticket))
            || origin.comment.iter().any(|comment| self.is_mentioned(comment))
            || origin.payload.iter().any(|payload| self.is_in_json(payload.as_raw()))
    }

    /// A follow-up's feedback quotes its reviewers.
    pub fn is_in_job(&self, job: &Job) -> bool {
        let is_reviewer = |target: &FollowUpTarget| target.reviewers.iter().any(|id| self.is_account_id(id));
        self.is_in_work(job.spec.ticket.as_ref(), &job.spec.origin)
            || job.spec.pull_request.as_deref().is_some_and(is_reviewer)
    }

    pub fn is_in_request(&self, request: &Request) -> bool {
        self.is_account(&request.user_request.person) || self.is_in_work(request.ticket.as_ref(), &request.origin)
    }

    /// Whether `snapshot` holds properties of the ticket, by key or page id, or has the person as an assignee.
    pub fn is_in_snapshot(&self, snapshot: &Snapshot) -> bool {
        let mut keys = snapshot.key.as_deref().into_iter().chain([get_id_from_identity(&snapshot.ticket)]);
        !snapshot.is_redacted
            && (keys.any(|key| self.is_key(key)) || snapshot.assignees.iter().any(|id| self.is_account_id(id)))
    }
}
