//! Polling a provider for events that no webhook delivered. Each poll also checks the connection's credentials.

pub mod snapshot;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Time;
use crate::event::Event;
use crate::providers::PollMode;
use crate::util::time::{HOUR, MINUTE, backoff, days};

/// How far each pass overlaps the previous one, to allow for search index lag and clock skew.
const OVERLAP: Duration = Duration::from_secs(4 * 60);
/// How long a webhook may take before its event counts as missed.
const WEBHOOK_GRACE_PERIOD: Duration = Duration::from_secs(2 * 60);
/// Another worker takes over a page if its worker has not reported within this time.
const LEASE_DURATION: Duration = Duration::from_secs(3 * 60);
/// Older events are not fetched. It is well within the retention period of a claim.
const MAX_LOOKBACK: Duration = days(7);
/// The number of consecutive retryable failures after which admins are alerted.
const ALERT_AFTER_FAILURES: u32 = 5;

/// A connection's polling checkpoint. It is independent of rules, so editing a rule loses no events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PollState {
    pub connection: String,
    pub due: Time,
    /// Everything before this has been read.
    pub read_to: Time,
    /// When the current pass began. `cursor` is its next page.
    #[serde(rename = "began")]
    pub began_at: Option<Time>,
    pub cursor: Option<String>,
    #[serde(rename = "memo")]
    pub provider_state: Value,
    #[serde(rename = "failures")]
    pub failure_count: u32,
    /// The error of the current or the last pass.
    pub error: Option<String>,
    /// Admins have been alerted about the current error.
    #[serde(rename = "told")]
    pub alert_sent: bool,
    #[serde(rename = "troubled")]
    has_partial_failure: bool,
}

impl PollState {
    pub fn new(connection: &str, from: Time) -> Self {
        Self { connection: connection.to_owned(), read_to: from, ..Self::default() }
    }

    pub fn acquire_lease(&mut self, now: Time) {
        self.began_at.get_or_insert(now);
        self.due = now + LEASE_DURATION;
    }

    /// Restarts from the oldest time within [`MAX_LOOKBACK`], after the clock has stepped back. Passes that ran while
    /// it was ahead asked for changes in the provider's future, and found none.
    pub fn rewind(&mut self, connected_at: Time, now: Time) {
        self.read_to = connected_at.max(now - MAX_LOOKBACK).min(now);
        self.began_at = None;
        self.cursor = None;
        self.due = now;
    }

    pub fn get_window_start(&self) -> Time {
        (self.read_to - OVERLAP).max(self.began_at.unwrap_or_default() - MAX_LOOKBACK)
    }

    /// Whether the current pass should enqueue `event`.
    pub fn covers_event(&self, mode: PollMode, event: &Event) -> bool {
        let is_due =
            |at: Time| mode != PollMode::Recover || at + WEBHOOK_GRACE_PERIOD <= self.began_at.unwrap_or_default();
        event.at.is_none_or(|at| at >= self.get_window_start() && is_due(at))
    }

    /// Records a fetched page. `partial_error` describes a part that was skipped. Returns the alert to send, if any.
    pub fn record_page(
        &mut self,
        next_cursor: Option<String>,
        partial_error: Option<String>,
        interval: Duration,
        now: Time,
    ) -> Option<String> {
        self.has_partial_failure = partial_error.is_some() || (self.has_partial_failure && self.cursor.is_some());
        self.error = partial_error.or(self.error.take().filter(|_| self.has_partial_failure || next_cursor.is_some()));
        self.cursor = next_cursor;
        self.failure_count = 0;
        if self.cursor.is_some() {
            self.due = now + LEASE_DURATION;
            return None;
        }
        self.read_to = self.began_at.take().unwrap_or(now);
        self.due = (self.read_to + interval).max(now);
        self.alert_sent &= self.error.is_some();
        self.take_alert()
    }

    /// Records a failed request. `retry_after` is set for a retryable error. After any other error the pass restarts,
    /// because its cursor may be invalid. Returns the alert to send, if any.
    pub fn record_failure(
        &mut self,
        error: String,
        retry_after: Option<Duration>,
        interval: Duration,
        now: Time,
    ) -> Option<String> {
        self.failure_count += 1;
        self.error = Some(error);
        if retry_after.is_none() || self.cursor.is_none() {
            self.began_at = None;
            self.cursor = None;
        }
        let delay = match retry_after {
            Some(retry_after) => backoff(self.failure_count, MINUTE, interval).max(retry_after.min(HOUR)),
            None => interval,
        };
        self.due = now + delay;
        let is_persistent = retry_after.is_none() || self.failure_count >= ALERT_AFTER_FAILURES;
        if is_persistent { self.take_alert() } else { None }
    }

    /// The current error, unless admins have already been alerted about it.
    fn take_alert(&mut self) -> Option<String> {
        let alert = self.error.clone().filter(|_| !self.alert_sent);
        self.alert_sent |= alert.is_some();
        alert
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]

        #[test]
        fn completed_passes_cover_all_time_despite_failures(
            steps in prop::collection::vec((0..4u8, 0..900u64), 1..60),
        ) {
            let start = Time::from_millis(1_800_000_000_000);
            let (mut state, mut covered) = (PollState::new("c", start), start);
            for (operation, delay_seconds) in steps {
                let now = state.due.max(start) + Duration::from_secs(delay_seconds);
                state.acquire_lease(now);
                let since = state.get_window_start();
                let until = state.began_at.unwrap() - WEBHOOK_GRACE_PERIOD;
                match operation {
                    0 => _ = state.record_failure("down".into(), Some(Duration::ZERO), MINUTE, now),
                    1 => _ = state.record_failure("refused".into(), None, MINUTE, now),
                    2 => _ = state.record_page(Some("more".into()), None, MINUTE, now),
                    _ => {
                        prop_assert_eq!(state.record_page(None, None, MINUTE, now), None);
                        prop_assert!(since <= covered && !state.alert_sent && state.error.is_none());
                        covered = until;
                    }
                }
            }
        }
    }
}
