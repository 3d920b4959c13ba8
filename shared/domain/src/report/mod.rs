//! Reports: notifications about a run, job, task, request or rule, and their delivery to the configured targets.

mod compose;
mod delivery;
mod draft;
pub mod lifecycle_event;
mod message;
mod pull_request;
mod targets;
mod ticket_status;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::compose::{
    OutputReport, draft_acknowledgement, draft_connection_alert, draft_job_report, draft_output_reports,
    draft_rule_alert, draft_run_reports, draft_task_report, format_details_link,
};
pub use self::delivery::{ReportDelivery, ReportDeliveryState, SEND_TIMEOUT, SendResult};
pub use self::draft::{HaltRef, ReportDraft, Stage, StatusChange};
pub use self::message::{Block, Message};
pub use self::pull_request::{
    ReviewReply, draft_attempt_limit_notice, draft_pull_request_notice, draft_review_replies,
};
pub use self::targets::{Destination, REPLY_WINDOW, ReportContext, Subject};
use crate::Time;
use crate::config::Config;
use crate::config::resources::{ReportKind, ReportTarget};
use crate::id::TicketId;
use crate::origin::UserRequest;
use crate::report_footer::REFERENCE_LEN;
pub use crate::report_footer::has_report_footer;
use crate::ticket::{Ticket, TicketBrief, format_identity};

/// A halt is reported only if it lasts this long.
pub const HALT_DELAY: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Sorts by time.
    pub id: String,
    pub subject: Subject,
    /// Orders the reports of one subject.
    #[serde(rename = "place")]
    pub sequence: u32,
    #[serde(rename = "moment")]
    pub kind: ReportKind,
    /// `failed` if any delivery has failed, otherwise `pending` while any is pending.
    pub state: ReportDeliveryState,
    pub ticket: Option<TicketBrief>,
    pub destination: Option<Destination>,
    pub message: Message,
    #[serde(rename = "posts")]
    pub deliveries: Vec<ReportDelivery>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt: Option<HaltRef>,
    /// It reports that work ended unsuccessfully.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_failure: bool,
    /// The request that it replies to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "asked")]
    pub user_request: Option<UserRequest>,
    /// It is waiting for the model's summary.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "drafting")]
    pub awaits_summary: bool,
    pub created_at: Time,
}

impl Report {
    /// Resolves the targets from the reporting settings. Returns `None` if there is no target to send to.
    pub fn new(
        id: String,
        draft: ReportDraft,
        context: &ReportContext<'_>,
        config: &Config,
        now: Time,
    ) -> Option<Self> {
        let targets = context.resolve_targets(draft.kind, config, now);
        Self::with_targets(id, draft, &targets, context, config, now)
    }

    /// Returns `None` if there is no target to send to.
    pub fn with_targets(
        id: String,
        draft: ReportDraft,
        targets: &[ReportTarget],
        context: &ReportContext<'_>,
        config: &Config,
        now: Time,
    ) -> Option<Self> {
        let ReportDraft { kind, mut message, status, halt, is_failure } = draft;
        let not_before = if halt.is_some() { now + HALT_DELAY } else { now };
        let mut deliveries: Vec<_> =
            targets.iter().map(|target| ReportDelivery::new(target.clone(), None, not_before)).collect();
        // The status changes last, because some tracker workflows allow no comment on a closed ticket.
        if let Some(StatusChange { name, stage }) = status {
            deliveries.push(ReportDelivery::new(ReportTarget::Status(name), Some(stage), not_before));
        }
        deliveries.retain(|delivery| context.can_send_to(&delivery.target, config));
        if deliveries.is_empty() {
            return None;
        }
        let user_request = context.origin.user_request.as_deref();
        message.to = user_request.map(|request| request.person.clone());
        message.answers = context.get_request_url();
        let awaits_summary = matches!(kind, ReportKind::InReview | ReportKind::Done)
            && user_request.is_some()
            && config.settings.provider.is_some()
            && message.blocks.iter().any(|block| matches!(block, Block::Summary { .. } | Block::List { .. }))
            && deliveries.iter().any(|delivery| delivery.target.writes_text());
        Some(Self {
            id,
            sequence: context.sequence,
            subject: context.subject.resolve_for_origin(context.origin),
            kind,
            state: ReportDeliveryState::Pending,
            ticket: context.ticket.map(Ticket::to_brief),
            destination: context.build_destination(),
            message,
            deliveries,
            halt,
            is_failure,
            user_request: user_request.map(|request| UserRequest {
                text: String::new(),
                restated: None,
                ..request.clone()
            }),
            awaits_summary,
            created_at: now,
        })
    }

    /// Makes the failed deliveries pending again. One that may have been sent stays marked, and is searched for before
    /// it is sent again.
    pub fn retry_failed(&mut self, now: Time) {
        for delivery in self.deliveries.iter_mut().filter(|delivery| delivery.state == ReportDeliveryState::Failed) {
            delivery.state = ReportDeliveryState::Pending;
            delivery.attempt_count = 0;
            delivery.not_before = delivery.not_before.max(now);
        }
        self.update_state();
    }

    pub fn update_state(&mut self) {
        let by_precedence = [ReportDeliveryState::Failed, ReportDeliveryState::Pending, ReportDeliveryState::Sent];
        let found =
            by_precedence.into_iter().find(|state| self.deliveries.iter().any(|delivery| delivery.state == *state));
        self.state = found.unwrap_or(ReportDeliveryState::Dropped);
    }

    /// Whether it reports that work ended unsuccessfully.
    pub fn is_failure(&self) -> bool {
        self.is_failure
    }

    /// The [`Ticket::identity`] of the ticket that it is posted on.
    pub fn get_ticket_identity(&self) -> Option<TicketId> {
        let ticket = self.ticket.as_ref()?;
        Some(format_identity(ticket.source, &self.destination.as_ref()?.site, &ticket.id))
    }

    /// The suffix of the id, which identifies this report's comment.
    pub fn get_reference(&self) -> &str {
        &self.id[self.id.len().saturating_sub(REFERENCE_LEN)..]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextDelivery {
    Due {
        report_index: usize,
        delivery_index: usize,
    },
    /// No delivery is due before this time.
    NotBefore(Time),
    /// No delivery is pending, or those that are wait for a summary.
    Nothing,
}

/// The delivery to attempt next among `reports`, which belong to one subject and are in sequence order.
///
/// A delivery waits for the earlier ones to the same kind of target, so that `done` never precedes `started`. A halt
/// report that has not been attempted blocks nothing.
pub fn find_next_delivery(reports: &[Report], now: Time) -> NextDelivery {
    let mut blocked_targets: Vec<&ReportTarget> = Vec::new();
    let mut earliest_time: Option<Time> = None;
    for (report_index, report) in reports.iter().enumerate().take_while(|(_, report)| !report.awaits_summary) {
        for (delivery_index, delivery) in report.deliveries.iter().enumerate() {
            if delivery.state != ReportDeliveryState::Pending
                || blocked_targets.iter().any(|target| delivery.is_ordered_after(target))
            {
                continue;
            }
            if delivery.not_before <= now {
                return NextDelivery::Due { report_index, delivery_index };
            }
            earliest_time = Some(earliest_time.map_or(delivery.not_before, |time| time.min(delivery.not_before)));
            if report.halt.is_none() || delivery.attempt_count > 0 {
                blocked_targets.push(&delivery.target);
            }
        }
    }
    earliest_time.map_or(NextDelivery::Nothing, NextDelivery::NotBefore)
}
