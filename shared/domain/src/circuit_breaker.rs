//! The circuit breaker of one destination: a connection that Beckon calls, or the mail server.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::util::time::{HOUR, MINUTE, backoff};

/// Consecutive failures that open the circuit.
const FAILURE_THRESHOLD: u32 = 5;
/// A failure after a longer pause starts a new count, so one report's slow retries never open the circuit.
const FAILURE_WINDOW: Duration = Duration::from_secs(5 * 60);
const MIN_OPEN_DURATION: Duration = Duration::from_secs(30);
const MAX_OPEN_DURATION: Duration = Duration::from_secs(2 * 60);
/// How long other calls are refused while one probes the destination.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = HOUR;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CircuitBreaker {
    pub destination: String,
    failure_count: u32,
    pub last_failure_at: Time,
    pub last_error: String,
    /// Calls are refused until then, after `failure_count` failures.
    open_until: Option<Time>,
    /// Calls are refused until then, because the destination asked for it.
    retry_after_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Allowed,
    /// The circuit is half open. The call may be made once [`CircuitBreaker::start_probe`] has been stored.
    Probe,
    RefusedUntil(Time),
}

impl CircuitBreaker {
    pub fn new(destination: &str) -> Self {
        Self { destination: destination.to_owned(), ..Self::default() }
    }

    pub fn admit_call(&self, now: Time) -> Admission {
        // The clock has stepped back since, so the stored times mean nothing.
        if self.last_failure_at > now + MINUTE {
            return Admission::Allowed;
        }
        match self.open_until.max(self.retry_after_until).filter(|until| now < *until) {
            Some(until) => Admission::RefusedUntil(until),
            None if self.open_until.is_some() => Admission::Probe,
            None => Admission::Allowed,
        }
    }

    pub fn start_probe(&mut self, now: Time) {
        self.open_until = Some(now + PROBE_TIMEOUT);
    }

    /// Returns whether any state is left. A `Retry-After` outlasts the success of a call that was already in flight.
    pub fn record_success(&mut self, now: Time) -> bool {
        self.failure_count = 0;
        self.open_until = None;
        self.retry_after_until.is_some_and(|until| (now..=now + MAX_RETRY_AFTER).contains(&until))
    }

    pub fn record_failure(&mut self, error: &str, retry_after: Option<Duration>, now: Time) {
        if now.abs_diff(self.last_failure_at) > FAILURE_WINDOW {
            self.failure_count = 0;
            self.open_until = None;
        }
        self.failure_count += 1;
        self.last_failure_at = now;
        self.last_error = crate::util::text::to_single_line(error, 300);
        if let Some(retry_after) = retry_after {
            let requested_until = Some(now + retry_after);
            self.retry_after_until = self.retry_after_until.max(requested_until).min(Some(now + MAX_RETRY_AFTER));
        }
        if self.failure_count >= FAILURE_THRESHOLD {
            let excess_count = self.failure_count - FAILURE_THRESHOLD + 1;
            self.open_until = Some(now + backoff(excess_count, MIN_OPEN_DURATION, MAX_OPEN_DURATION));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::{seeded_config, time_at};

    proptest! {
        #![proptest_config(seeded_config())]

        #[test]
        fn retry_after_is_always_honoured_and_a_call_is_always_admitted_within_an_hour(
            steps in prop::collection::vec((0..3u8, 0..200i64, 1..10_000u64), 1..60),
        ) {
            let mut breaker = CircuitBreaker::new("ops");
            let (mut seconds, mut requested_until) = (1000, time_at(0));
            for (operation, elapsed, retry_after) in steps {
                seconds += elapsed;
                let (now, retry_after) = (time_at(seconds), Duration::from_secs(retry_after));
                match operation {
                    0 => _ = breaker.record_success(now),
                    1 => breaker.record_failure("timeout", None, now),
                    _ => {
                        breaker.record_failure("429", Some(retry_after), now);
                        requested_until = requested_until.max(now + retry_after.min(HOUR));
                    }
                }
                let is_refused = |time| matches!(breaker.admit_call(time), Admission::RefusedUntil(_));
                prop_assert!(now >= requested_until || is_refused(now));
                prop_assert!(now < requested_until || operation != 0 || !is_refused(now));
                prop_assert!(!is_refused(now + HOUR));
            }
        }
    }
}
