//! Statistics per rule and per day.

mod daily_stats;
pub mod rule_stats;

pub use daily_stats::DailyStatsService;
pub use rule_stats::RuleStatsService;
