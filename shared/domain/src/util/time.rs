//! Timestamps with millisecond precision, and exponential backoff.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);

pub const fn days(count: u64) -> Duration {
    Duration::from_secs(count * 24 * 60 * 60)
}

/// An RFC 3339 time in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(i64);

impl Time {
    /// Clamps `millis` to the years 1970 to 9999.
    pub fn from_millis(millis: i64) -> Self {
        Self(millis.clamp(0, Timestamp::MAX.as_second() * 1000))
    }

    pub fn millis(self) -> i64 {
        self.0
    }

    /// The number of the UTC day, counted from 1970.
    pub fn epoch_day(self) -> i64 {
        self.0 / to_millis(days(1))
    }

    /// The date in UTC.
    pub fn to_date(self) -> Date {
        Offset::UTC.to_datetime(Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)).date()
    }

    /// The UTC month, such as `2027-01`.
    pub fn format_month(self) -> String {
        self.to_date().strftime("%Y-%m").to_string()
    }

    pub fn start_of_next_day(self) -> Time {
        Self::from_start_of_day_after(self.to_date())
    }

    pub fn start_of_next_month(self) -> Time {
        Self::from_start_of_day_after(self.to_date().last_of_month())
    }

    fn from_start_of_day_after(date: Date) -> Time {
        let midnight = date.tomorrow().and_then(|next_date| Offset::UTC.to_timestamp(next_date.into()));
        Self::from_millis(midnight.unwrap_or(Timestamp::MAX).as_millisecond())
    }

    /// The time elapsed since `earlier`, or zero if that is later than `self`.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis((self.0 - earlier.0).max(0).unsigned_abs())
    }

    /// The absolute difference. A cache that ages its entries by this also expires them after the clock steps back.
    pub fn abs_diff(self, other: Time) -> Duration {
        Duration::from_millis(self.0.abs_diff(other.0))
    }

    /// Fixed-width digits, so that lexicographic order is chronological order.
    pub fn to_sort_key(self) -> String {
        format!("{:015}", self.0)
    }
}

fn to_millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time::from_millis(self.0.saturating_add(to_millis(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time::from_millis(self.0.saturating_sub(to_millis(duration)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", Timestamp::from_millisecond(self.0).map_err(|_| fmt::Error)?)
    }
}

impl std::str::FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self::from_millis(text.parse::<Timestamp>()?.as_millisecond()))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Cow::<str>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// The delay before the next attempt: `initial_delay` after one failure, doubling up to `max_delay`.
pub fn backoff(failure_count: u32, initial_delay: Duration, max_delay: Duration) -> Duration {
    initial_delay.saturating_mul(2u32.saturating_pow(failure_count.saturating_sub(1))).min(max_delay)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn parses_offsets_without_a_colon() {
        let time: Time = "2026-03-01T14:38:13.985+0700".parse().unwrap();
        assert_eq!(time.to_string(), "2026-03-01T07:38:13.985Z");
    }

    #[test]
    fn the_next_day_and_month_start_at_midnight_utc() {
        for (time, next_day, next_month) in [
            ("2027-12-31T23:59:59Z", "2028-01-01T00:00:00.000Z", "2028-01-01T00:00:00.000Z"),
            ("2028-02-28T00:00:00Z", "2028-02-29T00:00:00.000Z", "2028-03-01T00:00:00.000Z"),
        ] {
            let parsed: Time = time.parse().unwrap();
            assert_eq!(parsed.start_of_next_day().to_string(), next_day);
            assert_eq!(parsed.start_of_next_month().to_string(), next_month);
            assert_eq!(parsed.format_month(), time[..7]);
        }
        let latest = Time::from_millis(i64::MAX);
        assert_eq!(latest.start_of_next_month(), latest);
    }

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]
        #[test]
        fn any_time_round_trips_through_text_and_sorts_by_its_key(a: i64, b in 0i64..4_000_000_000_000) {
            let (a, b) = (Time::from_millis(a), Time::from_millis(b));
            prop_assert_eq!(a.to_string().parse::<Time>().unwrap(), a);
            prop_assert_eq!(a.to_sort_key().cmp(&b.to_sort_key()), a.cmp(&b));
        }
    }
}
