//! Cron triggers: parsing a schedule, and computing its next times.

use std::sync::LazyLock;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::condition::Condition;
use crate::util::config_values::{AnyOf, DurationSpec, Scalar};
use crate::util::text::{eq_ignore_case, fold_case, to_single_line};
use crate::util::time::{MINUTE, Time, days};
use crate::util::validation::{ValidationError, find_closest_name, require, require_optional_value, require_value};

/// 5 January 1970. Intervals are aligned to it, so that a weekly interval falls on Mondays.
const FIRST_MONDAY_MILLIS: i64 = 4 * 86_400_000;
const WEEKDAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
/// How many scheduled times validation evaluates `when` for.
const MAX_CONDITION_EVALUATIONS: usize = 11_000;

/// Bundled, because the time zone data of two hosts can differ.
static TIME_ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SchedulePreset {
    Hourly,
    /// At 09:00.
    Daily,
    /// Monday to Friday at 09:00.
    Weekdays,
    /// Mondays at 09:00.
    Weekly,
}

impl SchedulePreset {
    fn to_cron_pattern(self) -> &'static str {
        match self {
            Self::Hourly => "0 * * * *",
            Self::Daily => "0 9 * * *",
            Self::Weekdays => "0 9 * * 1-5",
            Self::Weekly => "0 9 * * 1",
        }
    }
}

/// The fields of a cron trigger. A valid one has exactly one of `cron`, `preset`, `every` and `at`.
#[derive(Clone, Debug)]
pub struct ScheduleConfig {
    pub cron: Option<String>,
    pub preset: Option<SchedulePreset>,
    pub every: Option<DurationSpec>,
    pub at: Option<String>,
    pub days: Option<AnyOf<Scalar>>,
    pub timezone: Option<String>,
    /// How late a missed time may still be run.
    pub catch_up: Option<Duration>,
}

/// A parsed [`ScheduleConfig`].
pub struct Schedule {
    recurrence: Recurrence,
    time_zone: TimeZone,
}

enum Recurrence {
    Cron(Box<Cron>),
    Every(Duration),
}

impl Schedule {
    pub fn parse(config: &ScheduleConfig) -> Result<Self, ValidationError> {
        require(config.days.is_none() || config.at.is_some(), "days", "only applies with `at`")?;
        let recurrence = match (&config.cron, config.preset, &config.every, &config.at) {
            (Some(pattern), None, None, None) => parse_cron(pattern)?,
            (None, Some(preset), None, None) => parse_cron(preset.to_cron_pattern())?,
            (None, None, Some(every), None) => {
                let interval = every.as_duration();
                let is_valid =
                    interval.as_millis().is_multiple_of(MINUTE.as_millis()) && (MINUTE..=days(7)).contains(&interval);
                require_value(is_valid, "every", every, "use whole minutes, 1m to 1w")?;
                Recurrence::Every(interval)
            }
            (None, None, None, Some(time_of_day)) => {
                parse_cron(&build_cron_pattern(time_of_day, config.days.as_ref())?)?
            }
            _ => {
                return Err(ValidationError::new(
                    "",
                    "a schedule has exactly one of `cron`, `preset`, `every` and `at`",
                ));
            }
        };
        Ok(Self { recurrence, time_zone: config.timezone.as_deref().map_or(Ok(TimeZone::UTC), find_time_zone)? })
    }

    /// Parses `config`, and rejects a schedule that can never fire, by itself or because of `condition`.
    pub fn validate(config: &ScheduleConfig, condition: Option<&Condition>) -> Result<Self, ValidationError> {
        let schedule = Self::parse(config)?;
        let has_times = schedule.find_next_time(Time::default()).is_some();
        require(has_times, "cron", "can never fire, since no month has that day")?;
        if let Some(condition) = condition {
            let problem = "is false for every slot, so the schedule can never fire";
            require(schedule.can_condition_be_true(condition), "when", problem)?;
        }
        Ok(schedule)
    }

    /// False only if `condition` is false throughout the 28-year cycle of the calendar, or throughout one year if it
    /// does not read the day or month. True if it reads the year, or if there are too many times to evaluate.
    fn can_condition_be_true(&self, condition: &Condition) -> bool {
        if condition.may_read_field("year") || condition.may_read_field("date") {
            return true;
        }
        let reads_calendar = condition.may_read_field("day") || condition.may_read_field("month");
        let period = if reads_calendar { days(28 * 366) } else { days(366) };
        let mut times = self.list_times_after(Time::default()).take_while(|time| time.since(Time::default()) <= period);
        let variables = times.by_ref().take(MAX_CONDITION_EVALUATIONS).map(|time| self.build_slot_variable(time));
        !condition.is_false_for_all(variables) || times.next().is_some()
    }

    /// The first scheduled time that is later than `time`.
    pub fn find_next_time(&self, time: Time) -> Option<Time> {
        let millis = match &self.recurrence {
            Recurrence::Every(interval) => {
                let interval = i64::try_from(interval.as_millis()).ok()?;
                ((time.millis() - FIRST_MONDAY_MILLIS).div_euclid(interval) + 1) * interval + FIRST_MONDAY_MILLIS
            }
            Recurrence::Cron(cron) => {
                cron.find_next_occurrence(&self.to_local_time(time)?, false).ok()?.timestamp().as_millisecond()
            }
        };
        Some(Time::from_millis(millis)).filter(|next| *next > time)
    }

    fn list_times_after(&self, time: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.find_next_time(time), |previous| self.find_next_time(*previous))
    }

    fn to_local_time(&self, time: Time) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.millis() / 1000).ok()?.to_zoned_datetime(self.time_zone.clone()))
    }

    /// The value of the `slot` variable of `when`.
    pub fn build_slot_variable(&self, scheduled_time: Time) -> Value {
        let Some(local) = self.to_local_time(scheduled_time) else { return Value::Null };
        json!({
            "year": local.year(),
            "month": local.month(),
            "day": local.day(),
            "hour": local.hour(),
            "minute": local.minute(),
            "weekday": local.weekday().to_monday_one_offset(),
            "date": local.date().to_string(),
        })
    }
}

fn parse_cron(pattern: &str) -> Result<Recurrence, ValidationError> {
    let hint = "give five fields: minute, hour, day of the month, month and weekday, as in `0 9 * * 1-5`";
    let has_valid_shape = pattern.split_whitespace().count() == 5 || pattern.trim().starts_with('@');
    require_value(has_valid_shape && pattern.len() <= 400, "cron", pattern, hint)?;
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    // With the default rule, `0 1,13 * * *` would fire twice in the hour that daylight saving repeats.
    let parsed = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern);
    Ok(Recurrence::Cron(Box::new(parsed.map_err(|error| ValidationError::new("cron", format!("{error}; {hint}")))?)))
}

/// The cron pattern for `time_of_day` on `weekdays`, or on every day.
fn build_cron_pattern(time_of_day: &str, weekdays: Option<&AnyOf<Scalar>>) -> Result<String, ValidationError> {
    let (hour, minute) = time_of_day.trim().split_once(':').unwrap_or_default();
    let (Ok(hour @ 0..24), Ok(minute @ 0..60), 2) = (hour.parse::<u8>(), minute.parse::<u8>(), minute.len()) else {
        return Err(ValidationError::rejected_value(
            "at",
            time_of_day,
            "write it as HH:MM on the 24-hour clock, such as 08:30",
        ));
    };
    let Some(weekdays) = weekdays else { return Ok(format!("{minute} {hour} * * *")) };
    let weekdays = weekdays.values().map(parse_weekday).collect::<Result<Vec<_>, _>>()?;
    require(!weekdays.is_empty(), "days", "is empty, so it could never fire")?;
    Ok(format!("{minute} {hour} * * {}", weekdays.join(",")))
}

/// Converts one value of `days` to cron syntax.
fn parse_weekday(name: &str) -> Result<String, ValidationError> {
    match &*fold_case(name) {
        "weekdays" => Ok("1-5".to_owned()),
        "weekends" => Ok("0,6".to_owned()),
        prefix => match WEEKDAYS.iter().position(|weekday| prefix.len() >= 3 && weekday.starts_with(prefix)) {
            Some(index) => Ok(index.to_string()),
            None => {
                let hint = "list days such as [mon, thu], or use `weekdays` or `weekends`";
                Err(ValidationError::rejected_value("days", name, hint))
            }
        },
    }
}

fn find_time_zone(name: &str) -> Result<TimeZone, ValidationError> {
    TIME_ZONES.get(name.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let zones: Vec<_> = TIME_ZONES.available().map(|zone| zone.as_str().to_owned()).collect();
        let list_zones = || zones.iter().map(String::as_str);
        let name = to_single_line(name, 60).replace(' ', "_");
        let has_city = |zone: &&str| zone.rsplit('/').next().is_some_and(|city| eq_ignore_case(city, &name));
        let hint = match list_zones().find(has_city).or_else(|| find_closest_name(&name, list_zones())) {
            Some(suggestion) => format!("did you mean `{suggestion}`?"),
            None => "use one such as Europe/Berlin".to_owned(),
        };
        ValidationError::new("timezone", format!("`{name}` is not an IANA zone; {hint}"))
    })
}

/// The schedule fields of a cron trigger, and which of its times to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SchedulePreview {
    pub cron: Option<String>,
    pub preset: Option<SchedulePreset>,
    #[schema(value_type = Option<String>)]
    pub every: Option<DurationSpec>,
    pub at: Option<String>,
    #[schema(value_type = Option<Vec<String>>)]
    pub days: Option<AnyOf<Scalar>>,
    pub timezone: Option<String>,
    /// Now, unless set.
    pub after: Option<Time>,
    /// 5 by default, up to 1,000.
    pub count: Option<usize>,
}

impl SchedulePreview {
    pub fn list_times(self, now: Time) -> Result<Vec<Time>, ValidationError> {
        let Self { cron, preset, every, at, days, timezone, after, count } = self;
        let config = ScheduleConfig { cron, preset, every, at, days, timezone, catch_up: None };
        let schedule = Schedule::validate(&config, None)?;
        require_optional_value(count, |count| (1..=1000).contains(count), "count", "use 1 to 1000")?;
        Ok(schedule.list_times_after(after.unwrap_or(now)).take(count.unwrap_or(5)).collect())
    }
}

#[cfg(test)]
mod tests;
