//! Sending a subject's reports in order, without posting a comment twice.
//!
//! A delivery is marked `maybe_sent` before each attempt. If the attempt gets no response or the process dies, the
//! next attempt waits until the provider would list the comment, searches for it, and posts only if it is absent.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::ReportTarget;
use beckon_domain::playbook::run::Run;
use beckon_domain::report::{HaltRef, NextDelivery, Report, ReportDelivery, SendResult, Subject, find_next_delivery};
use beckon_sources::CallError;
use serde_json::json;
use tokio::time::Instant;

use super::ReportService;
use crate::ports::{Email, MailError, Mailer};
use crate::providers::rate_limits::MAIL_SERVER;
use crate::providers::{CallLimiter, IdentityService, ProviderClients};
use crate::storage::{CommitOutcome, Db, Record, Txn, keys};
use crate::{Error, Result};

/// No further delivery starts after this long, so that an effect ends well within the worker's timeout.
const SEND_TIME_LIMIT: Duration = Duration::from_secs(20);
/// Much shorter than the time for which an attempt locks its delivery.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const NOT_RESENT: &str = "it may or may not have been sent, so it is not sent again";

/// One attempt to send `report` to one of its targets.
#[derive(Clone, Copy)]
pub(super) struct SendAttempt<'a> {
    pub config: &'a Config,
    pub report: &'a Report,
    pub delivery: &'a ReportDelivery,
    /// An earlier attempt has an unknown outcome.
    pub maybe_sent: bool,
}

pub struct ReportSender {
    pub(crate) db: Db,
    pub(crate) reports: Arc<ReportService>,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
    pub(crate) identities: Arc<IdentityService>,
    pub(crate) mailer: Option<Arc<dyn Mailer>>,
}

impl ReportSender {
    /// Sends the deliveries that are due. Returns when the next one is due, if any is pending.
    pub async fn send_reports(&self, subject: Subject) -> Result<Option<Time>> {
        let started_at = Instant::now();
        while started_at.elapsed() < SEND_TIME_LIMIT {
            let reports = self.reports.list_subject_reports(subject).await?;
            match find_next_delivery(&reports, self.db.now()) {
                NextDelivery::Due { report_index, delivery_index } => {
                    self.send_delivery(&reports[report_index], delivery_index).await?
                }
                NextDelivery::NotBefore(due_at) => return Ok(Some(due_at)),
                NextDelivery::Nothing => return Ok(None),
            }
        }
        Ok(Some(self.db.now()))
    }

    /// Does nothing if another worker has changed the delivery since `listed` was read.
    async fn send_delivery(&self, listed: &Report, index: usize) -> Result<()> {
        let mut txn = self.db.begin();
        let Some(mut report) = read_if_unchanged(&mut txn, listed, index).await? else { return Ok(()) };
        let maybe_sent = report.deliveries[index].begin_attempt(txn.now);
        txn.put(&report);
        if txn.try_commit().await? == CommitOutcome::Conflict {
            return Ok(());
        }
        let attempt = self.attempt_delivery(&report, &report.deliveries[index], maybe_sent);
        let result = match tokio::time::timeout(ATTEMPT_TIMEOUT, attempt).await {
            Ok(result) => result.unwrap_or_else(classify_error),
            Err(_) => SendResult::UnknownOutcome(format!("no answer within {} seconds", ATTEMPT_TIMEOUT.as_secs())),
        };
        let new_state = self
            .db
            .transact(async |txn| {
                let Some(mut report) = read_if_unchanged(txn, &report, index).await? else { return Ok(None) };
                report.deliveries[index].end_attempt(result, maybe_sent, txn.now);
                report.update_state();
                txn.put(&report);
                Ok(Some(report.deliveries[index].state))
            })
            .await?;
        if let Some(state) = new_state {
            tracing::info!(report = report.id, subject = ?report.subject, state = state.as_str(), "report");
        }
        Ok(())
    }

    async fn attempt_delivery(
        &self,
        report: &Report,
        delivery: &ReportDelivery,
        maybe_sent: bool,
    ) -> Result<SendResult> {
        if let Some(HaltRef { run: run_id, halt_count }) = report.halt {
            let run = self.db.get::<Run>(keys::run_key(run_id)).await?;
            if !run.is_some_and(|run| run.is_halted() && run.halt_count == halt_count) {
                return Ok(SendResult::Dropped(format!("run {run_id} is no longer halted")));
            }
        }
        let config = self.db.load_config().await?;
        let send = Box::pin(self.send_to_target(SendAttempt { config: &config, report, delivery, maybe_sent }));
        match get_destination(&config, report, &delivery.target) {
            Some(destination) => self.call_limiter.call_destination(destination, send).await,
            None => send.await,
        }
    }

    async fn send_to_target(&self, attempt: SendAttempt<'_>) -> Result<SendResult> {
        let SendAttempt { config, report, .. } = attempt;
        match &attempt.delivery.target {
            // Sent mail cannot be searched, and a missing e-mail is preferable to a duplicate.
            ReportTarget::Email(_) if attempt.maybe_sent => Ok(SendResult::Rejected(NOT_RESENT.to_owned())),
            ReportTarget::Email(recipient) => self.send_email(config, report, recipient).await,
            ReportTarget::Webhook(connection) => {
                self.clients.call_webhook(config, connection, &report.id, build_webhook_body(report)).await?;
                Ok(SendResult::Sent)
            }
            ReportTarget::Channel { .. } | ReportTarget::Dm { .. } => self.post_in_chat(attempt).await,
            ReportTarget::Comment if report.user_request.as_ref().is_some_and(|request| request.chat.is_some()) => {
                self.post_in_chat(attempt).await
            }
            _ => self.post_on_ticket(attempt).await,
        }
    }

    async fn send_email(&self, config: &Config, report: &Report, to: &str) -> Result<SendResult> {
        let (Some(mailer), Some(from)) = (&self.mailer, &config.settings.email_from) else {
            let error = "e-mail is not set up: it needs `email_from`, and locally BECKON_SMTP_URL";
            return Ok(SendResult::Rejected(error.to_owned()));
        };
        let ticket_link = report.ticket.as_ref().map(|ticket| format!("{}\n{}\n\n", ticket.summary, ticket.url));
        let text = ticket_link.unwrap_or_default() + &report.message.to_plain_text(report.get_reference());
        match mailer.send(Email { from, to, subject: &report.message.headline, text: &text }).await {
            Ok(()) => Ok(SendResult::Sent),
            Err(MailError::Retryable(message)) => Err(CallError::Retryable { message, retry_after: None }.into()),
            Err(MailError::Rejected(error)) => Ok(SendResult::Rejected(error)),
            Err(MailError::UnknownOutcome(error)) => {
                Ok(SendResult::Rejected(format!("it may or may not have been sent: {error}")))
            }
        }
    }
}

/// Reads the report again, if its delivery at `index` still equals that of `expected`.
async fn read_if_unchanged(txn: &mut Txn<'_>, expected: &Report, index: usize) -> Result<Option<Report>> {
    let stored = txn.get::<Report>(expected.key()).await?;
    Ok(stored.filter(|stored| stored.deliveries[index] == expected.deliveries[index]))
}

fn classify_error(error: Error) -> SendResult {
    match error {
        Error::Provider(CallError::Retryable { message, retry_after }) => {
            SendResult::Retryable { error: message, retry_after }
        }
        Error::Provider(CallError::UnknownOutcome(error)) => SendResult::UnknownOutcome(error),
        Error::Unavailable(_) => {
            tracing::warn!(%error, "a report could not be sent yet");
            SendResult::Retryable { error: "Beckon could not read its own data".to_owned(), retry_after: None }
        }
        error => SendResult::Rejected(error.to_string()),
    }
}

fn build_webhook_body(report: &Report) -> String {
    let body = json!({
        "id": report.id,
        "type": format!("report.{}", report.kind),
        "timestamp": report.created_at,
        "data": {
            "subject": report.subject,
            "ticket": report.ticket,
            "message": report.message,
            "text": report.message.to_plain_text(report.get_reference()),
        },
    });
    body.to_string()
}

/// The destination whose limits apply to a delivery. `None` if no connection can send it.
fn get_destination<'a>(config: &'a Config, report: &'a Report, target: &'a ReportTarget) -> Option<&'a str> {
    match target {
        ReportTarget::Email(_) => Some(MAIL_SERVER),
        ReportTarget::Webhook(connection)
        | ReportTarget::Channel { connection, .. }
        | ReportTarget::Dm { connection, .. } => Some(connection),
        ReportTarget::Comment
            if let Some(request) = &report.user_request
                && request.chat.is_some() =>
        {
            Some(&request.connection)
        }
        _ => {
            let destination = report.destination.as_ref()?;
            Some(&config.find_writer_connection(&destination.site, destination.connection.as_ref())?.name)
        }
    }
}
