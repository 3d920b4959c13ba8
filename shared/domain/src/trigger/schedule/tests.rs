//! Tests of schedule parsing, daylight saving and previews.

use proptest::prelude::*;

use super::*;
use crate::test_support::seeded_config;
use crate::util::validation::parse;

fn preview_times(mut preview: Value, after: &str, count: usize) -> Result<Vec<String>, ValidationError> {
    preview["after"] = after.into();
    preview["count"] = count.into();
    let times = parse::<SchedulePreview>(preview)?.list_times(Time::default())?;
    Ok(times.iter().map(|time| time.to_string()[5..16].to_owned()).collect())
}

#[test]
fn dst_skipped_time_runs_after_the_gap_and_repeated_time_runs_once() {
    let new_york =
        |cron: &str, after, count| preview_times(json!({"cron": cron, "timezone": "America/New_York"}), after, count);
    assert_eq!(new_york("30 2 * * *", "2027-03-13T12:00:00Z", 2).unwrap(), ["03-14T07:00", "03-15T06:30"]);
    assert_eq!(new_york("30 1 * * *", "2027-11-06T12:00:00Z", 2).unwrap(), ["11-07T05:30", "11-08T06:30"]);
    assert_eq!(new_york("0 1,13 * * *", "2027-11-07T00:00:00Z", 2).unwrap(), ["11-07T05:00", "11-07T18:00"]);
    // Queried from within the repeated hour, as after a restart.
    assert_eq!(new_york("30 1 * * *", "2027-11-07T06:10:00Z", 1).unwrap(), ["11-08T06:30"]);
    let hourly = new_york("0 * * * *", "2027-11-07T04:30:00Z", 3).unwrap();
    assert_eq!(hourly, ["11-07T05:00", "11-07T06:00", "11-07T07:00"]);
}

#[test]
fn each_schedule_syntax_yields_its_times() {
    let next = |preview| preview_times(preview, "2027-01-01T09:00:00Z", 2).unwrap();
    assert_eq!(next(json!({"preset": "weekdays"})), ["01-04T09:00", "01-05T09:00"]);
    assert_eq!(next(json!({"preset": "weekly", "timezone": "asia/singapore"})), ["01-04T01:00", "01-11T01:00"]);
    assert_eq!(next(json!({"every": "15 minutes"})), ["01-01T09:15", "01-01T09:30"]);
    assert_eq!(next(json!({"every": "1w"})), ["01-04T00:00", "01-11T00:00"]);
    assert_eq!(next(json!({"at": "8:30", "days": ["Tues", "sunday"]})), ["01-03T08:30", "01-05T08:30"]);
    assert_eq!(next(json!({"cron": "0 0 * * 7"})), ["01-03T00:00", "01-10T00:00"]);
    // As in Unix, either day field may match.
    assert_eq!(next(json!({"cron": "0 0 2 * mon"})), ["01-02T00:00", "01-04T00:00"]);
}

#[test]
fn invalid_schedule_is_rejected_with_the_cause() {
    for (preview, expected_message) in [
        (json!({"cron": "0 0 30 2 *"}), "can never fire"),
        (json!({"cron": "0 0 9 * * 1-5"}), "five fields"),
        (json!({"cron": "61 * * * *"}), "cron: "),
        (json!({"every": "30s"}), "1m to 1w"),
        (json!({"every": "8d"}), "1m to 1w"),
        (json!({"every": 15}), "with a unit"),
        (json!({"at": "9am"}), "HH:MM"),
        (json!({"at": "09:00", "days": []}), "never fire"),
        (json!({"at": "09:00", "preset": "daily"}), "exactly one"),
        (json!({"preset": "daily", "timezone": "New York"}), "did you mean `America/New_York`?"),
    ] {
        let error = preview_times(preview, "2027-01-01T00:00:00Z", 1).unwrap_err().to_string();
        assert!(error.contains(expected_message), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn no_pattern_panics(cron in "[0-9*/,#LW?@a-z -]{0,24}") {
        let _ = preview_times(json!({"cron": cron}), "2027-01-01T00:00:00Z", 2);
    }
}
