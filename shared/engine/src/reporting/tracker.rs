//! Writing a report to its ticket: a comment, an agent session activity, a reaction, or a change of a field.

use std::time::Duration;

use beckon_domain::config::resources::{ReportKind, ReportTarget};
use beckon_domain::id::TicketId;
use beckon_domain::report::{Message, Report, SendResult};
use beckon_domain::ticket_state::{OwnWrite, TicketState};
use beckon_domain::util::time::days;
use beckon_sources::CallError;
use beckon_sources::traits::{AgentActivityKind, TicketRef};

use super::ReportSender;
use super::sender::SendAttempt;
use crate::storage::keys;
use crate::tickets::state::{read_ticket_state, write_ticket_state};
use crate::{Error, Result};

/// A report created this long after the agent session's last event is posted as a comment instead.
const AGENT_SESSION_TTL: Duration = days(7);

impl ReportSender {
    pub(super) async fn post_on_ticket(&self, attempt: SendAttempt<'_>) -> Result<SendResult> {
        let SendAttempt { config, report, delivery, .. } = attempt;
        let dropped = |reason: &str| Ok(SendResult::Dropped(reason.to_owned()));
        let no_writer = || dropped("no connection to the ticket's site has a token");
        let (Some(ticket), Some(destination)) = (&report.ticket, &report.destination) else { return no_writer() };
        let Some(writer) = config.find_writer_connection(&destination.site, destination.connection.as_ref()) else {
            return no_writer();
        };
        let Some(tracker) = self.clients.create_tracker_client(&writer.name, &writer.spec).await? else {
            return no_writer();
        };
        // Without the identity, the webhook for this write could not be recognised as Beckon's own.
        if config.get_identity(&writer.name).is_none() {
            self.identities.refresh_identity(&writer.name).await.map_err(to_read_error)?;
        }
        let identity = report.get_ticket_identity().unwrap_or_default();
        // A snapshot has only the last editor, so there a dedicated account's writes must be recorded too.
        let records_writes = !writer.spec.is_dedicated() || ticket.source.capabilities().uses_snapshots;
        let record_write = async |field: &str, value: Option<&str>| {
            if records_writes { self.record_own_write(&identity, field, value).await } else { Ok(()) }
        };
        let ticket_ref = TicketRef { id: &ticket.id, key: &ticket.key };
        let reference = report.get_reference();
        match &delivery.target {
            ReportTarget::Comment | ReportTarget::Reaction(_) if ticket.is_branch() => {
                return dropped("a branch has no conversation");
            }
            ReportTarget::Comment if let Some(session) = self.find_agent_session(&identity, report).await? => {
                tracker
                    .require_agent_sessions()?
                    .post_activity(&session, get_activity_kind(report), &report.message, reference)
                    .await?;
            }
            ReportTarget::Comment => {
                let author = self.db.load_config().await?.get_identity(&writer.name).cloned().unwrap_or_default();
                let is_posted = attempt.maybe_sent
                    && tracker
                        .has_comment(ticket_ref, destination, &author, reference)
                        .await
                        .map_err(CallError::for_read_only_call)?;
                if !is_posted {
                    tracker.post_comment(ticket_ref, destination, &report.message, reference).await?;
                }
            }
            ReportTarget::Status(status) => {
                let transition = tracker.find_transition(ticket_ref, status, delivery.stage).await;
                let Some(transition) = transition.map_err(CallError::for_read_only_call)? else {
                    return dropped("the ticket's status needs no change");
                };
                record_write("status", Some(&transition.target_status)).await?;
                tracker.apply_transition(ticket_ref, &transition).await?;
            }
            ReportTarget::Assign(account) => {
                let account =
                    if account == "reporter" { tracker.get_reporter(ticket_ref).await? } else { account.clone() };
                record_write("assignee", Some(&account)).await?;
                tracker.assign(ticket_ref, &account).await?;
            }
            ReportTarget::Label(label) => {
                record_write("labels", Some(label)).await?;
                tracker.add_label(ticket_ref, label).await?;
            }
            ReportTarget::Field { id: field, value } => {
                record_write(field, None).await?;
                tracker.set_field(ticket_ref, field, value.as_ref().unwrap_or(&report.message.headline)).await?;
            }
            ReportTarget::Reaction(_) if destination.comment.is_none() && !ticket.source.is_code_host() => {
                return dropped("no comment started the work");
            }
            ReportTarget::Reaction(emoji) => tracker.add_reaction(ticket_ref, destination, emoji).await?,
            ReportTarget::Nowhere
            | ReportTarget::Email(_)
            | ReportTarget::Webhook(_)
            | ReportTarget::Channel { .. }
            | ReportTarget::Dm { .. } => return no_writer(),
        }
        Ok(SendResult::Sent)
    }

    /// Posts `text` to an agent session. `reference` is the activity's idempotency key.
    pub async fn post_session_activity(
        &self,
        connection: &str,
        session: &str,
        kind: AgentActivityKind,
        text: &str,
        reference: &str,
    ) -> Result<()> {
        let config = self.db.load_config().await?;
        let Some(saved) = config.connections.get(connection) else { return Ok(()) };
        let Some(tracker) = self.clients.create_tracker_client(connection, &saved.spec).await? else { return Ok(()) };
        let message = Message { headline: text.to_owned(), ..Message::default() };
        Ok(tracker.require_agent_sessions()?.post_activity(session, kind, &message, reference).await?)
    }

    /// The id of the agent session that receives `report` instead of a comment.
    async fn find_agent_session(&self, ticket_identity: &TicketId, report: &Report) -> Result<Option<String>> {
        if report.ticket.as_ref().is_none_or(|ticket| !ticket.source.capabilities().has_agent_sessions) {
            return Ok(None);
        }
        let state = self.db.get::<TicketState>(keys::ticket_state_key(ticket_identity)).await?;
        let session = state.and_then(|state| state.session);
        Ok(session
            .filter(|session| report.created_at < session.last_active_at + AGENT_SESSION_TTL)
            .map(|session| session.id))
    }

    /// Called before the write, because its webhook can arrive before its response.
    async fn record_own_write(&self, ticket_identity: &TicketId, field: &str, value: Option<&str>) -> Result<()> {
        self.db
            .transact(async |txn| {
                let mut state = read_ticket_state(txn, ticket_identity).await?;
                state.record_own_write(OwnWrite {
                    field: field.to_owned(),
                    value: value.map(str::to_owned),
                    at: txn.now,
                    own_write_event: None,
                });
                write_ticket_state(txn, state);
                Ok(())
            })
            .await
    }
}

fn get_activity_kind(report: &Report) -> AgentActivityKind {
    match report.kind {
        _ if report.is_failure() => AgentActivityKind::Error,
        ReportKind::NeedsYou | ReportKind::Halted => AgentActivityKind::Elicitation,
        ReportKind::Acknowledged | ReportKind::Started | ReportKind::Step => AgentActivityKind::Thought,
        _ => AgentActivityKind::Response,
    }
}

/// A failed read has sent nothing, so its outcome is never unknown.
fn to_read_error(error: Error) -> Error {
    match error {
        Error::Provider(error) => error.for_read_only_call().into(),
        error => error,
    }
}
