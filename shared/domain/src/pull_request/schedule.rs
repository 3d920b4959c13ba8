//! When a pull request is next synced, and how much a sync reads.
//!
//! The periodic sync catches lost webhooks. Its interval grows with the time since the last change, so that thousands
//! of idle pull requests stay within a code host's rate limit.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ChecksSummary, PullRequest};
use crate::Time;
use crate::code_host::{PullRequestSnapshot, PullRequestState};
use crate::util::text;
use crate::util::time::{HOUR, MINUTE, days};

const MIN_INTERVAL: Duration = MINUTE;
const MAX_INTERVAL: Duration = HOUR.saturating_mul(4);
/// The interval is the time since the last change, divided by this.
const IDLE_TIME_DIVISOR: u32 = 16;
/// For a failed sync, and for conflicts that the code host is still computing.
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// Checks and reviews are read at least this often, because a new check does not change the update time.
const MAX_DETAILS_AGE: Duration = days(1);
/// Syncs that have failed for this long are reported.
const FAILURE_REPORT_DELAY: Duration = HOUR.saturating_mul(6);
/// Less than the shortest retention of the ticket states that link events to the pull request.
const LINK_RENEWAL_INTERVAL: Duration = days(14);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncScope {
    /// Checks and reviews are read only if they may have changed.
    Summary,
    Full,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncSchedule {
    /// When the next periodic sync is due, while the pull request is open.
    pub due_at: Time,
    /// When a sync last found a change.
    pub changed_at: Time,
    /// The code host's update time at the last sync.
    pub host_updated_at: Option<Time>,
    /// When the last sync that read checks and reviews began.
    pub details_read_at: Time,
    /// Since when the code host has not known whether it conflicts. It computes that in the background.
    pub conflicts_unknown_since: Option<Time>,
    /// When its ticket states were last written.
    pub linked_at: Time,
    /// Why the last sync failed.
    pub error: Option<String>,
    pub failing_since: Option<Time>,
    pub is_failure_reported: bool,
}

impl SyncSchedule {
    pub(super) fn new(now: Time) -> Self {
        Self { due_at: now + MIN_INTERVAL, changed_at: now, linked_at: now, ..Self::default() }
    }

    pub(super) fn schedule_next(&mut self, now: Time) {
        self.due_at = now + (now.since(self.changed_at) / IDLE_TIME_DIVISOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
        if let Some(unknown_since) = self.conflicts_unknown_since {
            self.due_at = self.due_at.min(now + now.since(unknown_since).max(RETRY_DELAY));
        }
    }

    /// For a sync that an event caused. A code host's API can lag behind its webhooks, so another one follows soon.
    pub fn schedule_confirmation(&mut self, now: Time) {
        self.due_at = self.due_at.min(now + MIN_INTERVAL);
    }

    /// Schedules a retry with backoff. Returns true for the one failure that a person should be told about.
    pub fn record_failure(&mut self, error: &str, retry_after: Option<Duration>, now: Time) -> bool {
        let failing_since = *self.failing_since.get_or_insert(now);
        let delay = (now.since(failing_since) / 4).clamp(RETRY_DELAY, MAX_INTERVAL);
        self.due_at = now + delay.max(retry_after.unwrap_or_default());
        self.error = Some(text::to_single_line(error, 500));
        let needs_report = now >= failing_since + FAILURE_REPORT_DELAY && !self.is_failure_reported;
        self.is_failure_reported |= needs_report;
        needs_report
    }

    /// Corrects the times after the clock has stepped back.
    pub fn rewind(&mut self, now: Time) {
        self.changed_at = self.changed_at.min(now);
        self.details_read_at = self.details_read_at.min(now);
        self.due_at = self.due_at.min(now + MAX_INTERVAL);
        if self.changed_at == now {
            self.schedule_next(now);
        }
    }

    pub fn needs_link_renewal(&self, now: Time) -> bool {
        now >= self.linked_at + LINK_RENEWAL_INTERVAL
    }
}

impl PullRequest {
    /// Whether a sync of `scope` that has read `snapshot` must read the checks and reviews too.
    pub fn needs_details(&self, snapshot: &PullRequestSnapshot, scope: SyncScope, now: Time) -> bool {
        let may_have_changed = self.checks != ChecksSummary::Passed
            || snapshot.head != self.head
            || snapshot.updated_at.is_none()
            || snapshot.updated_at != self.schedule.host_updated_at
            || (snapshot.has_conflicts == Some(true) && self.has_conflicts != Some(true))
            || self.schedule.error.is_some()
            || now >= self.schedule.details_read_at + MAX_DETAILS_AGE;
        snapshot.state == PullRequestState::Open && (scope == SyncScope::Full || may_have_changed)
    }
}
