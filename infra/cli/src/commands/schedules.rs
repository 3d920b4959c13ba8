//! `beckon schedules preview`: the next times of a schedule.

use anyhow::Result;
use beckon_domain::trigger::schedule::{SchedulePreset, SchedulePreview};
use clap::Subcommand;

use crate::api_context::ApiContext;
use crate::common_args::{build_enum_parser, parse_option};

#[derive(Subcommand)]
pub enum SchedulesCommand {
    /// Print a schedule's next times, in UTC
    Preview {
        /// Cron expression with five fields, in quotes
        cron: Option<String>,
        /// Predefined schedule
        #[arg(long, value_parser = build_enum_parser::<SchedulePreset>(&["hourly", "daily", "weekdays", "weekly"]))]
        preset: Option<SchedulePreset>,
        /// Interval, such as 15m
        #[arg(long)]
        every: Option<String>,
        /// Time of day
        #[arg(long, value_name = "HH:MM")]
        at: Option<String>,
        /// Days of the week, such as mon,thu
        #[arg(long, value_delimiter = ',')]
        days: Option<Vec<String>>,
        /// IANA time zone
        #[arg(long)]
        timezone: Option<String>,
        /// Start after this RFC 3339 time [default: now]
        #[arg(long)]
        after: Option<String>,
        /// Number of times to print
        #[arg(long, default_value_t = 5)]
        count: u32,
    },
}

pub async fn run(api: &ApiContext, command: SchedulesCommand) -> Result<()> {
    let SchedulesCommand::Preview { cron, preset, every, at, days, timezone, after, count } = command;
    let preview = SchedulePreview {
        cron,
        preset,
        every: parse_option("--every", every)?,
        at,
        days: parse_option("--days", days)?,
        timezone,
        after: parse_option("--after", after)?,
        count: Some(count as usize),
    };
    let call = api.client.preview_schedule(&preview);
    api.send_and_print(call, |response| response.times.iter().map(|time| format!("{time}\n")).collect()).await
}
