//! Resolving where a report is sent: its notification targets, and its location on the ticket.

use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;
use crate::config::Config;
use crate::config::resources::{ReportKind, ReportTarget};
use crate::event::{Comment, Restriction};
use crate::id::{JobId, RequestId, RunId, TaskId};
use crate::origin::{JobOrigin, UserRequest};
use crate::ticket::Ticket;
use crate::util::time::days;

/// Work that ends later than this after its request gets no reply.
pub const REPLY_WINDOW: Duration = days(7);

static DEFAULT_ACKNOWLEDGEMENT_TARGETS: LazyLock<[ReportTarget; 1]> =
    LazyLock::new(|| [ReportTarget::Reaction("👀".to_owned())]);

/// What a report is about. The reports of one subject are sent in order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    #[schema(value_type = u64)]
    Run(RunId),
    #[schema(value_type = u64)]
    Job(JobId),
    /// Only for the acknowledgement of the event that created the task.
    #[schema(value_type = u64)]
    Task(TaskId),
    /// The replies to a request, and the reports of the work that it started.
    #[schema(value_type = u64)]
    Request(RequestId),
    /// An alert from a rule to its admins.
    Alert(u64),
}

impl Subject {
    /// The subject of this work's reports: its request, if a user request started it.
    pub fn resolve_for_origin(self, origin: &JobOrigin) -> Self {
        origin.user_request.as_ref().map_or(self, |user_request| Self::Request(user_request.request))
    }
}

/// The location on a ticket that a report is posted to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Destination {
    pub site: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// The comment that fired the rule.
    pub comment: Option<String>,
    pub restriction: Option<Restriction>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    #[serde(default)]
    pub internal: bool,
}

/// The work that a report is about.
pub struct ReportContext<'a> {
    pub subject: Subject,
    pub sequence: u32,
    pub ticket: Option<&'a Ticket>,
    pub origin: &'a JobOrigin,
    pub workspace: Option<&'a String>,
}

impl<'a> ReportContext<'a> {
    /// The targets of `kind` that the rule configures, or else the workspace, or else the settings, or the defaults.
    pub(super) fn resolve_targets(&self, kind: ReportKind, config: &'a Config, now: Time) -> Vec<ReportTarget> {
        if kind != ReportKind::InReview {
            return self.find_targets(kind, config, now).to_vec();
        }
        // A label, a status or a reaction for `done` would claim that the work is finished.
        let receives_message =
            |target: &&ReportTarget| target.writes_text() || matches!(target, ReportTarget::Webhook(_));
        self.find_targets(ReportKind::Done, config, now).iter().filter(receives_message).cloned().collect()
    }

    fn find_targets(&self, kind: ReportKind, config: &'a Config, now: Time) -> &'a [ReportTarget] {
        let workspace = self.workspace.and_then(|name| config.workspaces.get(name));
        let levels = [
            self.origin.reporting.as_deref(),
            workspace.map(|saved| &saved.spec.reporting),
            Some(&config.settings.reporting),
        ];
        let configured = levels.into_iter().flatten().find_map(|reporting| reporting.get_targets(kind));
        let is_code_host_comment =
            self.origin.comment.is_some() && self.ticket.is_some_and(|ticket| ticket.source.is_code_host());
        match (kind, &self.origin.user_request, self.subject) {
            (ReportKind::Started, Some(_), Subject::Request(_)) => configured.unwrap_or(&[ReportTarget::Comment]),
            // The reply to the request has already reported the start.
            (ReportKind::Started, Some(_), _) => &[],
            (ReportKind::Done, Some(user_request), _) if now > user_request.at + REPLY_WINDOW => &[],
            (ReportKind::Acknowledged, ..) if is_code_host_comment => {
                configured.unwrap_or(&*DEFAULT_ACKNOWLEDGEMENT_TARGETS)
            }
            (ReportKind::Acknowledged | ReportKind::Started | ReportKind::Step, ..) => configured.unwrap_or_default(),
            _ => configured.unwrap_or(&[ReportTarget::Comment]),
        }
    }

    /// Whether `target` exists for this work, and a connection has the credentials to write to it.
    pub(super) fn can_send_to(&self, target: &ReportTarget, config: &Config) -> bool {
        let can_write_to =
            |ticket: &Ticket| config.find_writer_connection(&ticket.site, ticket.connection.as_ref()).is_some();
        match target {
            ReportTarget::Nowhere => false,
            ReportTarget::Status(_) if self.ticket.is_some_and(|ticket| !ticket.source.has_statuses()) => false,
            ReportTarget::Comment if let Some(chat_request) = self.get_chat_request() => {
                config.connections.get(&chat_request.connection).is_some_and(|saved| saved.spec.token.is_some())
            }
            _ => !target.is_on_ticket() || self.ticket.is_some_and(can_write_to),
        }
    }

    pub(super) fn build_destination(&self) -> Option<Destination> {
        let ticket = self.ticket?;
        let comment = self.get_ticket_comment();
        Some(Destination {
            site: ticket.site.clone(),
            connection: ticket.connection.clone(),
            thread: comment.and_then(|comment| comment.thread.clone()),
            internal: comment.is_some_and(|comment| comment.internal),
            comment: comment.map(|comment| comment.id.clone()),
            restriction: comment.and_then(|comment| comment.restriction.clone()),
        })
    }

    /// The URL of the comment on the ticket that contains the user's request.
    pub(super) fn get_request_url(&self) -> Option<String> {
        let ticket = self.ticket.filter(|_| self.origin.user_request.is_some())?;
        let comment = self.get_ticket_comment()?;
        let format_comment_url = ticket.source.capabilities().format_comment_url;
        comment.url.clone().or_else(|| format_comment_url.map(|format_url| format_url(&ticket.url, &comment.id)))
    }

    fn get_chat_request(&self) -> Option<&UserRequest> {
        self.origin.user_request.as_deref().filter(|user_request| user_request.chat.is_some())
    }

    /// The comment that started the work, unless it is a chat message.
    fn get_ticket_comment(&self) -> Option<&Comment> {
        self.origin.comment.as_ref().filter(|comment| self.get_chat_request().is_none() && !comment.id.is_empty())
    }
}
