//! Reports, and the state of their delivery to each notification target.

use beckon_domain::Time;
use beckon_domain::config::resources::{ReportKind, ReportTarget};
use beckon_domain::id::RunId;
use beckon_domain::report::{Destination, Message, Report, ReportDelivery, ReportDeliveryState, Stage, Subject};
use beckon_domain::request::UserRequest;
use beckon_domain::ticket::TicketBrief;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Report)]
pub struct ReportView {
    /// Sorts by time.
    pub id: String,
    pub subject: Subject,
    /// The sequence number among the reports of `subject`.
    #[serde(rename = "place")]
    pub sequence: u32,
    #[serde(rename = "moment")]
    pub kind: ReportKind,
    /// `failed` if any delivery has failed, otherwise `pending` while any is pending.
    pub state: ReportDeliveryState,
    pub ticket: Option<TicketBrief>,
    pub destination: Option<Destination>,
    pub message: Message,
    /// One delivery for each notification target.
    #[serde(rename = "posts")]
    pub deliveries: Vec<ReportDeliveryView>,
    /// For a halt: the run's id, and how many times the run has halted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<(u64, u32)>)]
    pub halt: Option<(RunId, u32)>,
    /// The request that the report answers.
    #[serde(rename = "asked", default, skip_serializing_if = "Option::is_none")]
    pub user_request: Option<UserRequest>,
    /// Whether the report waits for the model to write its summary.
    #[serde(rename = "drafting", default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_summary: bool,
    pub created_at: Time,
}

impl From<Report> for ReportView {
    fn from(report: Report) -> Self {
        Self {
            id: report.id,
            subject: report.subject,
            sequence: report.sequence,
            kind: report.kind,
            state: report.state,
            ticket: report.ticket,
            destination: report.destination,
            message: report.message,
            deliveries: report.deliveries.into_iter().map(ReportDeliveryView::from).collect(),
            halt: report.halt.map(Into::into),
            user_request: report.user_request,
            awaits_summary: report.awaits_summary,
            created_at: report.created_at,
        }
    }
}

/// The delivery of one report to one notification target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ReportDelivery)]
pub struct ReportDeliveryView {
    #[serde(rename = "way")]
    pub target: ReportTarget,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    pub state: ReportDeliveryState,
    #[serde(rename = "tries")]
    pub attempt_count: u32,
    /// The earliest time of the next attempt.
    pub not_before: Time,
    /// Whether an attempt may have succeeded although no response was received.
    #[serde(rename = "unsure")]
    pub maybe_sent: bool,
    pub error: Option<String>,
}

impl From<ReportDelivery> for ReportDeliveryView {
    fn from(delivery: ReportDelivery) -> Self {
        Self {
            target: delivery.target,
            stage: delivery.stage,
            state: delivery.state,
            attempt_count: delivery.attempt_count,
            not_before: delivery.not_before,
            maybe_sent: delivery.maybe_sent,
            error: delivery.error,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryReportsRequest {
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RetryReportsResult {
    pub count: usize,
    /// Null on the last page.
    pub next: Option<String>,
}
