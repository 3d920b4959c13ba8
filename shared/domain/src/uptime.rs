//! Detecting downtime and wall-clock steps from the times of the ticks.
//!
//! Downtime and a forward step look the same: a gap between two ticks. Neither counts against a deadline, because no
//! runner could renew a lease and nobody could answer a question during the gap.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;

/// The minimum time between two writes of [`Uptime`].
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// The difference between two processes' clocks that is not treated as a step.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);
/// Longer than any queue's visibility timeout, so every message whose last receive fell in an outage has reached the
/// dead-letter queue by then. Shorter than the time in which a redriven message can use up its receives again.
const REDRIVE_WINDOW: Duration = Duration::from_secs(7 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Uptime {
    pub last_tick_at: Time,
    /// When the last gap ended, or the local process started.
    resumed_at: Time,
    /// The length of the gap that ended at `resumed_at`.
    gap_seconds: u64,
    /// When the store was last seen to recover from an outage.
    recovered_at: Option<Time>,
}

impl Uptime {
    /// The state of a process that starts at `now`, or of an account that has never ticked.
    pub fn from_startup(stored: Option<Self>, now: Time) -> Self {
        let stored = stored.unwrap_or(Self { last_tick_at: now, ..Self::default() });
        Self { resumed_at: now, gap_seconds: now.since(stored.last_tick_at).as_secs(), ..stored }
    }

    /// The state at `now`, including a gap or a backward step that no tick has recorded yet.
    pub fn advance(self, now: Time, tick_interval: Duration) -> Self {
        // A scheduler may fire at any second of its interval, so two ticks can be almost two intervals apart.
        let max_gap = 2 * tick_interval.max(CHECKPOINT_INTERVAL) + CLOCK_TOLERANCE;
        let elapsed = now.since(self.last_tick_at);
        if elapsed > max_gap {
            Self { last_tick_at: now, resumed_at: now, gap_seconds: elapsed.as_secs(), recovered_at: Some(now) }
        } else if self.get_backward_step(now).is_some() {
            Self { last_tick_at: now, resumed_at: now, gap_seconds: 0, recovered_at: None }
        } else if elapsed >= CHECKPOINT_INTERVAL {
            Self { last_tick_at: now, ..self }
        } else {
            self
        }
    }

    /// How far the clock has stepped back since the last tick.
    pub fn get_backward_step(&self, now: Time) -> Option<Duration> {
        Some(self.last_tick_at.since(now)).filter(|step| *step > CLOCK_TOLERANCE)
    }

    pub fn record_recovery(&mut self, now: Time) {
        self.recovered_at = Some(now);
    }

    /// Whether messages on a dead-letter queue may have failed only because of an outage.
    pub fn should_redrive(&self, now: Time) -> bool {
        self.recovered_at.is_some_and(|recovered_at| now < recovered_at + REDRIVE_WINDOW)
    }

    /// No lease expires before this, so each runner has a full `lease_duration` in which to reconnect.
    pub fn get_earliest_lease_expiry(&self, lease_duration: Duration) -> Time {
        self.resumed_at + lease_duration
    }

    /// No wait for a person expires before this, so the time that the gap took from the wait is given back.
    pub fn get_earliest_wait_expiry(&self, wait_duration: Duration) -> Time {
        self.resumed_at + wait_duration.min(Duration::from_secs(self.gap_seconds))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::{seeded_config, time_at};

    const TICK_INTERVAL: Duration = Duration::from_secs(60);
    const LEASE_DURATION: Duration = Duration::from_secs(180);

    proptest! {
        #![proptest_config(seeded_config())]

        #[test]
        fn only_gaps_and_backward_steps_restart_the_grace_period(
            steps in prop::collection::vec(prop_oneof![0..120i64, 126..90_000i64, -90_000..-10i64], 1..40),
        ) {
            let mut seconds = 10_000_000;
            let mut uptime = Uptime::from_startup(None, time_at(seconds));
            let mut expected_expiry = time_at(seconds) + LEASE_DURATION;
            for step in steps {
                seconds += step;
                uptime = uptime.advance(time_at(seconds), TICK_INTERVAL);
                if !(0..120).contains(&step) {
                    expected_expiry = time_at(seconds) + LEASE_DURATION;
                }
                prop_assert_eq!(uptime.get_earliest_lease_expiry(LEASE_DURATION), expected_expiry);
                prop_assert_eq!(uptime.get_backward_step(time_at(seconds)), None);
            }
        }
    }
}
