//! Records of counts and cost: rule statistics, daily statistics, charges and monthly totals.

use std::collections::BTreeMap;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::outcome::Reason;
use beckon_domain::rule::stats::RuleStats;
use beckon_domain::spend::{Charge, Total};
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};

use crate::ports::Key;
use crate::storage::{Partition, Record, Retention, keys};

/// How many days of daily statistics are listed.
pub const DAILY_STATS_DAY_COUNT: i64 = 14;
const CHARGE_TTL: Duration = days(400);

#[derive(Serialize, Deserialize)]
pub struct RuleStatsRecord {
    #[serde(rename = "part")]
    partition: String,
    #[serde(rename = "tally")]
    pub stats: RuleStats,
}

impl RuleStatsRecord {
    pub fn new(rule: &Saved<Rule>) -> Self {
        Self { partition: keys::rule_partition(rule), stats: RuleStats::default() }
    }
}

impl Record for RuleStatsRecord {
    fn key(&self) -> Key {
        Key::new(&self.partition, "tally")
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DailyStats {
    pub events: u64,
    pub started: u64,
    pub skipped: BTreeMap<Reason, u64>,
    pub cost: f64,
}

/// One process's statistics for one day.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProcessDailyStats {
    /// Days since the Unix epoch.
    pub day: i64,
    pub process: String,
    pub counts: DailyStats,
}

impl Record for ProcessDailyStats {
    fn key(&self) -> Key {
        Key::new(Partition::DailyStats, format!("{}/{}", self.day, self.process))
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(Time::default() + days((self.day + DAILY_STATS_DAY_COUNT + 1).cast_unsigned()))
    }
}

impl Record for Charge {
    fn key(&self) -> Key {
        Key::new(keys::CHARGE_PARTITION, &self.id)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.at + CHARGE_TTL)
    }
}

impl Record for Total {
    fn key(&self) -> Key {
        Key::new(keys::spend_totals_partition(&self.month, self.by), &self.name)
    }
}
