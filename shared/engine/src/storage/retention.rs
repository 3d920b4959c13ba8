//! The retention periods that the operator can configure.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_domain::util::time::days;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub deliveries: Duration,
    /// For finished tasks, runs and jobs, and for requests and reports.
    pub work: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { deliveries: days(14), work: days(90) }
    }
}

impl Retention {
    pub(crate) fn delivery_days(self) -> u32 {
        (self.deliveries.as_secs() / days(1).as_secs()) as u32
    }

    /// A delivery must outlive a held event (7 days), and its payload and claim expire after 30 days. Work must
    /// outlive its transcript and commits (30 days), because an erasure finds those through it.
    pub fn from_env() -> Result<Self> {
        let defaults = Self::default();
        Ok(Self {
            deliveries: read_days("BECKON_DELIVERY_DAYS", 7..=30)?.unwrap_or(defaults.deliveries),
            work: read_days("BECKON_WORK_DAYS", 30..=3650)?.unwrap_or(defaults.work),
        })
    }
}

fn read_days(variable: &str, allowed: RangeInclusive<u64>) -> Result<Option<Duration>> {
    let Ok(value) = std::env::var(variable) else { return Ok(None) };
    let day_count = value.trim().parse().ok().filter(|count| allowed.contains(count)).with_context(|| {
        format!("{variable} is `{value}`; give a number of days from {} to {}", allowed.start(), allowed.end())
    })?;
    Ok(Some(days(day_count)))
}
