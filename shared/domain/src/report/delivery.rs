//! The delivery of one report to one target: its attempts, retries and backoff.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::draft::Stage;
use crate::Time;
use crate::config::resources::ReportTarget;
use crate::util::string_enum::impl_string_enum;
use crate::util::time::{HOUR, backoff};

/// Longer than a sender's lifetime, and than a provider takes to list a comment that it has accepted.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(120);
/// With backoff, about five hours.
const MAX_ATTEMPTS: u32 = 14;
const MIN_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReportDeliveryState {
    Pending,
    Sent,
    Failed,
    /// It became obsolete, or its target does not exist.
    Dropped,
}

impl_string_enum!(ReportDeliveryState);

/// The delivery of one report to one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportDelivery {
    #[serde(rename = "way")]
    pub target: ReportTarget,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    pub state: ReportDeliveryState,
    #[serde(rename = "tries")]
    pub attempt_count: u32,
    /// The earliest time of the next attempt.
    pub not_before: Time,
    /// An attempt may have succeeded although no response was received.
    #[serde(rename = "unsure")]
    pub maybe_sent: bool,
    pub error: Option<String>,
}

/// The result of one attempt to deliver a report.
#[derive(Clone, Debug, PartialEq)]
pub enum SendResult {
    Sent,
    Dropped(String),
    Rejected(String),
    /// This attempt sent nothing, and can be retried.
    Retryable {
        error: String,
        retry_after: Option<Duration>,
    },
    UnknownOutcome(String),
}

impl ReportDelivery {
    pub(super) fn new(target: ReportTarget, stage: Option<Stage>, not_before: Time) -> Self {
        let state = ReportDeliveryState::Pending;
        Self { target, stage, state, attempt_count: 0, not_before, maybe_sent: false, error: None }
    }

    /// Starts an attempt. Until it ends, the delivery is marked as possibly sent, which is also the state after a
    /// crash. Returns whether an earlier attempt may have sent it.
    pub fn begin_attempt(&mut self, now: Time) -> bool {
        self.attempt_count += 1;
        self.not_before = now + SEND_TIMEOUT;
        std::mem::replace(&mut self.maybe_sent, true)
    }

    /// `was_maybe_sent` is what [`Self::begin_attempt`] returned.
    pub fn end_attempt(&mut self, result: SendResult, was_maybe_sent: bool, now: Time) {
        self.maybe_sent = was_maybe_sent;
        self.not_before = now;
        match result {
            SendResult::Sent => {
                self.state = ReportDeliveryState::Sent;
                self.error = None;
                self.maybe_sent = false;
            }
            SendResult::Dropped(reason) => {
                self.state = ReportDeliveryState::Dropped;
                self.error = Some(reason);
            }
            SendResult::Rejected(error) => {
                self.state = ReportDeliveryState::Failed;
                self.error = Some(error);
            }
            SendResult::Retryable { error, retry_after } => {
                self.schedule_retry(error, retry_after.unwrap_or_default().min(MAX_RETRY_DELAY), now);
            }
            SendResult::UnknownOutcome(error) => {
                self.maybe_sent = true;
                self.schedule_retry(error, SEND_TIMEOUT, now);
            }
        }
    }

    /// Fails the delivery instead if it has reached [`MAX_ATTEMPTS`].
    fn schedule_retry(&mut self, error: String, min_delay: Duration, now: Time) {
        let is_exhausted = self.attempt_count >= MAX_ATTEMPTS;
        self.state = if is_exhausted { ReportDeliveryState::Failed } else { ReportDeliveryState::Pending };
        self.error = Some(error);
        self.not_before = now + backoff(self.attempt_count, MIN_RETRY_DELAY, MAX_RETRY_DELAY).max(min_delay);
    }

    /// Whether this delivery must wait for a pending one to `earlier_target`. On a ticket, all targets of one kind
    /// share an order.
    pub(super) fn is_ordered_after(&self, earlier_target: &ReportTarget) -> bool {
        if earlier_target.is_on_ticket() {
            std::mem::discriminant(earlier_target) == std::mem::discriminant(&self.target)
        } else {
            *earlier_target == self.target
        }
    }
}
