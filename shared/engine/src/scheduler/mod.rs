//! Cron schedules. A rule with schedules has one timer in the due index, so the tick reads only the rules that are due.

pub mod cron;
pub mod timers;

pub use cron::CronScheduler;
