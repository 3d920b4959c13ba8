//! How, and how often, a connection's provider is polled.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PollMode {
    /// Events are received by polling.
    Poll,
    /// Events are received by webhook, and polling recovers the missed ones.
    Recover,
    /// Only the credentials are checked.
    Check,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Polling {
    pub mode: PollMode,
    pub interval: Duration,
}

impl Polling {
    /// For a code host connection with `poll: true`.
    pub(super) const INSTEAD_OF_WEBHOOKS: Self = Self { mode: PollMode::Poll, interval: Duration::from_mins(2) };
    pub(super) const RECOVERY: Self = Self { mode: PollMode::Recover, interval: Duration::from_mins(10) };
    pub(super) const CREDENTIAL_CHECK: Self = Self { mode: PollMode::Check, interval: Duration::from_hours(1) };
}
