//! The stored effect: its due time, resends and retries.

use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::util::time::{HOUR, MINUTE, backoff};
use serde::{Deserialize, Serialize};

use super::EffectKind;
use crate::ports::{MAX_MESSAGE_DELAY, OutgoingMessage};
use crate::queue::message::WorkMessage;
use crate::queue::{RoutedMessage, message};
use crate::telemetry::TraceContext;

/// How long a worker has to finish an effect before the tick sends another message for it.
const RESEND_DELAY: Duration = Duration::from_secs(120);

/// The exponential backoff after `failure_count` failures, or the provider's `retry_after` if that is longer.
pub fn get_retry_delay(failure_count: u32, retry_after: Option<Duration>) -> Duration {
    backoff(failure_count, Duration::from_secs(5), HOUR).max(retry_after.unwrap_or_default().min(HOUR))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Effect {
    pub id: String,
    #[serde(rename = "work")]
    pub kind: EffectKind,
    #[serde(rename = "origin")]
    pub trace_context: TraceContext,
    /// The earliest time at which it is executed.
    #[serde(rename = "due")]
    pub due_at: Time,
    /// When the tick sends a message for it. `None` once it has a dead letter.
    pub resend_at: Option<Time>,
    #[serde(rename = "failures")]
    failure_count: u32,
    #[serde(rename = "resends")]
    resend_count: u32,
}

impl Effect {
    /// The tick sends the message of an effect with a `delay`. A chain of delayed messages would trigger Lambda's
    /// recursive loop detection.
    pub fn new(id: String, kind: EffectKind, trace_context: TraceContext, now: Time, delay: Duration) -> Self {
        let resend_at = Some(now + if delay.is_zero() { RESEND_DELAY } else { delay });
        Self { id, kind, trace_context, due_at: now + delay, resend_at, failure_count: 0, resend_count: 0 }
    }

    pub fn to_message(&self, now: Time) -> RoutedMessage {
        let message = OutgoingMessage {
            body: message::encode(&WorkMessage::Effect(self.id.clone())),
            group: self.kind.get_destination().or(self.trace_context.connection.as_deref()).map(str::to_owned),
            delay: self.due_at.since(now).min(MAX_MESSAGE_DELAY),
        };
        RoutedMessage { queue: self.kind.queue(), message }
    }

    pub fn is_last_attempt(&self) -> bool {
        self.failure_count + 1 >= self.kind.max_attempts()
    }

    /// Whether it has a dead letter. It is neither executed nor resent until that is retried.
    pub fn is_dead(&self) -> bool {
        self.resend_at.is_none()
    }

    pub fn mark_dead(&mut self, now: Time) {
        self.due_at = now;
        self.resend_at = None;
    }

    pub fn reactivate(&mut self, now: Time) {
        self.due_at = now;
        self.resend_at = Some(now + RESEND_DELAY);
        self.resend_count = 0;
    }

    /// `attempted` is this effect as it was read before the failed attempt, so concurrent attempts count once.
    pub fn schedule_retry(&mut self, attempted: &Self, retry_after: Option<Duration>, now: Time) {
        self.failure_count = attempted.failure_count + 1;
        self.resend_count = 0;
        self.due_at = now + get_retry_delay(self.failure_count, retry_after);
        self.resend_at = Some(self.due_at);
    }

    /// Moves it earlier by `step`, but not before `now`.
    pub fn rewind(&mut self, step: Duration, now: Time) {
        self.due_at = self.due_at.min(now.max(self.due_at - step));
        self.resend_at = self.resend_at.map(|resend_at| resend_at.min(self.due_at.max(resend_at - step)));
    }

    /// Returns a message if `resend_at` is at or before `horizon`. Resends back off exponentially, so that an outage
    /// does not build a backlog of duplicates.
    pub fn resend(&mut self, now: Time, horizon: Time) -> Option<RoutedMessage> {
        self.resend_at.filter(|resend_at| *resend_at <= horizon)?;
        self.resend_count += 1;
        self.resend_at = Some(self.due_at.max(now) + backoff(self.resend_count, RESEND_DELAY, 15 * MINUTE));
        Some(self.to_message(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_effect(now: Time, delay: Duration) -> Effect {
        let kind = EffectKind::Identify { connection: "jira".to_owned() };
        Effect::new("id".to_owned(), kind, TraceContext::default(), now, delay)
    }

    #[test]
    fn resend_waits_for_the_resend_delay_and_skips_a_dead_effect() {
        let now = Time::default();
        let mut effect = build_effect(now, Duration::ZERO);
        assert!(effect.resend(now, now + MINUTE).is_none());
        let resent = effect.resend(now + RESEND_DELAY, now + RESEND_DELAY).unwrap();
        assert_eq!(resent.message.group.as_deref(), Some("jira"));
        effect.mark_dead(now);
        assert!(effect.resend(now + HOUR, now + HOUR).is_none());
    }

    #[test]
    fn concurrent_failures_of_one_attempt_count_once() {
        let now = Time::default();
        let attempted = build_effect(now, Duration::ZERO);
        let mut stored = attempted.clone();
        stored.schedule_retry(&attempted, None, now);
        stored.schedule_retry(&attempted, Some(3 * HOUR), now);
        assert_eq!(stored.failure_count, 1);
        assert_eq!(stored.due_at, now + HOUR, "`Retry-After` is honoured up to an hour");
    }

    #[test]
    fn rewind_stops_at_the_current_time() {
        let now = Time::default() + 24 * HOUR;
        let mut effect = build_effect(now, HOUR);
        effect.rewind(10 * MINUTE, now);
        assert_eq!(effect.due_at, now + 50 * MINUTE);
        effect.rewind(2 * HOUR, now);
        assert_eq!(effect.due_at, now);
    }
}
