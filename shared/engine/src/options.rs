//! The intervals that differ between the local server and AWS Lambda, which is billed by duration.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct RuntimeOptions {
    /// The interval between ticks, and therefore how far ahead each tick reads the due index.
    pub tick_interval: Duration,
    /// The maximum duration of a runner's long poll for a job.
    pub max_poll_duration: Duration,
    /// The interval between a runner's heartbeats, which bounds how late it learns of a cancellation.
    pub heartbeat_interval: Duration,
}

impl RuntimeOptions {
    pub const LOCAL: Self = Self {
        tick_interval: Duration::from_secs(1),
        max_poll_duration: Duration::from_secs(25),
        heartbeat_interval: Duration::from_secs(2),
    };
    pub const AWS: Self = Self {
        tick_interval: Duration::from_secs(60),
        max_poll_duration: Duration::ZERO,
        heartbeat_interval: Duration::from_secs(30),
    };
}
