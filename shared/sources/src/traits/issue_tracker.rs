//! [`IssueTracker`]: reads and updates the tickets of a provider.

use async_trait::async_trait;
use beckon_domain::event::{Actor, Event};
use beckon_domain::providers::Connection;
use beckon_domain::report::{Destination, Message, Stage};
use beckon_domain::ticket::{Named, Ticket};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::agent_sessions::AgentSessions;
use super::code_host::CodeHost;
use super::poller::Poller;
use super::status_transition::StatusTransition;
use super::webhook_source::WebhookSource;
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};

/// The approximate limit of [`IssueTracker::list_open_tickets`].
pub const MAX_OPEN_TICKETS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LookupKind {
    /// The containers of tickets: projects, teams, data sources or repositories.
    Projects,
    #[serde(rename = "issue-types")]
    IssueTypes,
    Statuses,
    Labels,
    Users,
}

/// Identifies a ticket. If only its id or only its key is known, both fields have that value.
#[derive(Clone, Copy, Debug)]
pub struct TicketRef<'a> {
    pub id: &'a str,
    pub key: &'a str,
}

impl<'a> From<&'a Ticket> for TicketRef<'a> {
    fn from(ticket: &'a Ticket) -> Self {
        Self { id: &ticket.id, key: &ticket.key }
    }
}

/// A provider that has tickets.
pub trait TrackerProvider: WebhookSource {
    fn create_tracker<'a>(&self, context: ClientContext<'a>) -> Box<dyn IssueTracker + 'a>;

    /// Converts a ticket key or URL to the value for a [`TicketRef`]. `None` if it cannot belong to `connection`.
    fn parse_ticket_reference(&self, connection: &Connection, reference: &str) -> Option<String>;

    /// The base URL of the provider's web UI and git remotes.
    fn get_web_url(&self, connection: &Connection) -> String {
        connection.url.clone()
    }
}

/// Every method except [`Self::post_comment`] is idempotent.
#[async_trait]
pub trait IssueTracker: Send + Sync {
    fn as_poller(&self) -> Option<&dyn Poller>;

    fn as_code_host(&self) -> Option<&dyn CodeHost>;

    fn as_agent_sessions(&self) -> Option<&dyn AgentSessions>;

    fn require_code_host(&self) -> CallResult<&dyn CodeHost> {
        self.as_code_host().ok_or_else(|| CallError::unsupported("pull requests"))
    }

    fn require_agent_sessions(&self) -> CallResult<&dyn AgentSessions> {
        self.as_agent_sessions().ok_or_else(|| CallError::unsupported("agent sessions"))
    }

    /// The account that the connection's credentials belong to.
    async fn get_current_user(&self) -> CallResult<Named>;

    async fn get_ticket(&self, ticket: TicketRef<'_>) -> CallResult<Ticket>;

    /// Fetches the fields that the webhook of `event` omitted.
    async fn enrich_event(&self, event: &mut Event, _watched: &[String]) -> CallResult<()> {
        if let Some(ticket) = event.ticket.as_mut().filter(|ticket| !ticket.missing.is_empty()) {
            ticket.fill_missing_fields(&self.get_ticket(TicketRef::from(&*ticket)).await?);
        }
        Ok(())
    }

    /// Returns `actor` with the membership and trust level that the provider reports for it on `ticket`.
    async fn resolve_membership(&self, actor: &Actor, ticket: TicketRef<'_>) -> CallResult<Actor>;

    /// The comment is never visible to more users than the comment in `destination` that it replies to.
    async fn post_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        message: &Message,
        reference: &str,
    ) -> CallResult<()>;

    /// Whether `bot` has posted the report `reference`. Reads all comments, because a partial read cannot show absence.
    async fn has_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        bot: &Named,
        reference: &str,
    ) -> CallResult<bool>;

    async fn add_reaction(&self, _ticket: TicketRef<'_>, _destination: &Destination, _emoji: &str) -> CallResult<()> {
        Err(CallError::unsupported("reactions"))
    }

    /// Finds the transition to the status `name`. `None` if the ticket should keep its status.
    async fn find_transition(
        &self,
        _ticket: TicketRef<'_>,
        _name: &str,
        _stage: Option<Stage>,
    ) -> CallResult<Option<StatusTransition>> {
        Ok(None)
    }

    async fn apply_transition(&self, _ticket: TicketRef<'_>, _transition: &StatusTransition) -> CallResult<()> {
        Err(CallError::unsupported("setting a status"))
    }

    /// The account of the ticket's author, in the form that [`Self::assign`] takes.
    async fn get_reporter(&self, ticket: TicketRef<'_>) -> CallResult<String> {
        let author = self.get_ticket(ticket).await?.author.map(|author| author.id);
        author.ok_or_else(|| CallError::Rejected(format!("ticket {} has no author", ticket.key)))
    }

    async fn assign(&self, _ticket: TicketRef<'_>, _account: &str) -> CallResult<()> {
        Err(CallError::unsupported("assigning a ticket"))
    }

    async fn add_label(&self, _ticket: TicketRef<'_>, _label: &str) -> CallResult<()> {
        Err(CallError::unsupported("labels"))
    }

    async fn set_field(&self, _ticket: TicketRef<'_>, _field: &str, _value: &str) -> CallResult<()> {
        Err(CallError::unsupported("setting a field"))
    }

    /// Lists names of one `kind`. The caller filters them by `query`, unless [`Self::filters_candidates`] is true.
    async fn list_candidates(&self, kind: LookupKind, query: &str, watched: &[String]) -> CallResult<Vec<Named>>;

    /// Whether the provider matches `query` itself, including against fields that it does not return.
    fn filters_candidates(&self, _kind: LookupKind) -> bool {
        false
    }

    /// Creates the webhooks that post to `url`, or updates them if they exist.
    async fn register_webhook(&self, url: &str, secret: &str, watched: &[String]) -> CallResult<()>;

    /// The most recently updated open tickets of `project`, up to about [`MAX_OPEN_TICKETS`].
    async fn list_open_tickets(&self, _project: &str) -> CallResult<Vec<Ticket>> {
        Ok(Vec::new())
    }
}

/// Fails if there is nothing to register a webhook for. `noun` says what `watched` lists.
pub(crate) fn require_watched<'a>(watched: &'a [String], noun: &str) -> CallResult<&'a [String]> {
    if watched.is_empty() {
        return Err(CallError::Rejected(format!("no workspace or rule names a {noun} yet; save one first")));
    }
    Ok(watched)
}
