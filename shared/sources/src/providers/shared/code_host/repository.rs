//! Repositories, and the tickets that belong to them.

use beckon_domain::ticket::{Code, Field, Named, Ticket};
use beckon_domain::util::text;
use serde_json::Value;

use crate::common::json::JsonExt;
use crate::context::ConnectionRef;
use crate::error::{CallError, CallResult};
use crate::signature;

/// The fields that are missing from an issue or pull request of which only the number is known.
pub const DETAIL_FIELDS: [Field; 7] =
    [Field::Summary, Field::Description, Field::Labels, Field::Author, Field::Status, Field::Assignee, Field::Code];

/// A repository whose name has been validated for use in URL paths.
pub struct Repository<'a> {
    source: ConnectionRef<'a>,
    pub id: String,
    name: String,
    pub url: String,
}

impl<'a> Repository<'a> {
    pub fn new(source: ConnectionRef<'a>, id: &Value, name: &Value, url: &Value) -> Result<Self, String> {
        let name = name.scalar_to_string();
        if !is_repository_name(&name) {
            return Err(format!(
                "repository name `{}` is not of the form owner/name",
                text::to_single_line(&name, 100)
            ));
        }
        Ok(Self { source, id: id.parse_id("repository.id")?, name, url: url.scalar_to_string() })
    }

    /// Builds a ticket with the id `{repository id}.{id_suffix}` and the key `{repository name}{key_suffix}`.
    pub fn new_ticket(&self, id_suffix: &str, key_suffix: &str) -> Ticket {
        let project = Some(Named { id: self.id.clone(), name: self.name.clone(), aliases: Vec::new() });
        Ticket {
            project,
            ..self.source.new_ticket(format!("{}.{id_suffix}", self.id), format!("{}{key_suffix}", self.name))
        }
    }

    /// Builds the ticket for a push, or for a check that has no pull request.
    pub fn new_branch_ticket(&self, code: Code) -> Ticket {
        let name = text::to_single_line(if code.branch.is_empty() { &code.sha } else { &code.branch }, 250);
        let id_suffix = format!("ref.{}", &signature::sha256_hex(format!("{} {name}", code.fork).as_bytes())[..16]);
        let url = format!("{}/commit/{}", self.url, code.sha);
        Ticket { url, code: Some(code), ..self.new_ticket(&id_suffix, &format!("@{name}")) }
    }

    /// Builds the ticket for `branch` of this repository, whose head is `sha`.
    pub fn new_head_ticket(&self, branch: &str, sha: &str) -> Ticket {
        self.new_branch_ticket(Code { branch: branch.to_owned(), sha: sha.to_owned(), ..Code::default() })
    }
}

pub fn is_repository_name(name: &str) -> bool {
    let is_valid_segment = |segment: &str| {
        !matches!(segment, "" | "." | "..") && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.len() <= 250 && name.contains('/') && name.split('/').all(is_valid_segment)
}

pub fn validate_repository_name(name: &str) -> CallResult<&str> {
    is_repository_name(name)
        .then_some(name)
        .ok_or_else(|| CallError::Rejected(format!("`{name}` is not a repository name of the form owner/name")))
}

pub fn set_status(ticket: &mut Ticket, name: &str) {
    ticket.status = Some(Named { id: name.to_owned(), name: name.to_owned(), aliases: Vec::new() });
    ticket.closed = matches!(name, "closed" | "merged");
}
