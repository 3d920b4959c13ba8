//! A rule's cron triggers taken together: their next times, and which times are due, missed or caught up.

use std::collections::VecDeque;
use std::time::Duration;

use crate::condition::Condition;
use crate::config::resources::Rule;
use crate::delivery::outcome::Reason;
use crate::trigger::TriggerConfig;
use crate::trigger::schedule::Schedule;
use crate::util::time::Time;

/// A scheduled time counts as on time for this long, which covers a restart or a lost tick.
pub const GRACE_PERIOD: Duration = Duration::from_mins(3);
/// How many missed times get a log entry each. Earlier ones share one.
const MAX_LOGGED_MISSES: usize = 50;

/// The schedules of one rule. A time that several of them share occurs once.
pub struct RuleSchedule<'a> {
    triggers: Vec<ScheduleTrigger<'a>>,
}

struct ScheduleTrigger<'a> {
    schedule: Schedule,
    condition: Option<&'a Condition>,
    catch_up: Option<Duration>,
}

/// The scheduled times that have passed since a rule's timer was set.
#[derive(Debug, Default, PartialEq)]
pub struct DueTimes {
    pub run: Option<DueRun>,
    /// The most recent missed times, oldest first.
    pub missed: VecDeque<Time>,
    /// The missed times before `missed`.
    pub earlier_missed: Option<MissedRange>,
    pub next: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DueRun {
    pub scheduled_time: Time,
    /// Whether it runs after its grace period, because of `catch_up`.
    pub is_catch_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MissedRange {
    pub first: Time,
    pub count: u64,
}

/// Why `when` prevents a run at a scheduled time.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConditionSkip {
    pub reason: Reason,
    pub message: String,
}

impl<'a> RuleSchedule<'a> {
    /// Empty for a disabled rule.
    pub fn from_rule(rule: &'a Rule) -> Self {
        let triggers = rule.list_schedule_triggers().filter_map(|trigger| {
            let TriggerConfig::Schedule(config) = trigger.config() else { return None };
            let schedule = Schedule::parse(config).ok()?;
            Some(ScheduleTrigger { schedule, condition: trigger.get_condition(), catch_up: config.catch_up })
        });
        Self { triggers: triggers.collect() }
    }

    /// The first scheduled time that is later than `time`.
    pub fn find_next_time(&self, time: Time) -> Option<Time> {
        self.triggers.iter().filter_map(|trigger| trigger.schedule.find_next_time(time)).min()
    }

    /// The scheduled times that are later than `time`, in order.
    pub fn list_times_after(&self, time: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.find_next_time(time), |previous| self.find_next_time(*previous))
    }

    fn list_triggers_at(&self, time: Time) -> impl Iterator<Item = &ScheduleTrigger<'a>> {
        let just_before = time - Duration::from_secs(1);
        self.triggers.iter().filter(move |trigger| trigger.schedule.find_next_time(just_before) == Some(time))
    }

    /// `None` if some trigger that is scheduled at `time` has no `when`, or a true one.
    pub(crate) fn check_conditions(&self, time: Time) -> Option<ConditionSkip> {
        let check_condition = |trigger: &ScheduleTrigger<'_>| match trigger
            .condition?
            .evaluate_with(|_| trigger.schedule.build_slot_variable(time))
        {
            Ok(true) => None,
            Ok(false) => Some(ConditionSkip { reason: Reason::When, message: "Its `when` was false.".to_owned() }),
            Err(message) => Some(ConditionSkip { reason: Reason::Undecided, message }),
        };
        self.list_triggers_at(time).map(check_condition).min().flatten()
    }

    /// Classifies the scheduled times from `first` to `now`. At most one runs, the latest whose `when` is true, so that
    /// an outage never ends in a burst of work.
    pub fn compute_due_times(&self, first: Time, now: Time) -> DueTimes {
        let mut due = DueTimes { next: Some(first), ..DueTimes::default() };
        while let Some(time) = due.next.filter(|time| *time <= now) {
            due.missed.push_back(time);
            if due.missed.len() > MAX_LOGGED_MISSES {
                due.missed.pop_front();
                due.earlier_missed.get_or_insert(MissedRange { first, count: 0 }).count += 1;
            }
            due.next = self.find_next_time(time);
        }
        let can_run = |time: &Time| {
            let catch_up = self.list_triggers_at(*time).filter_map(|trigger| trigger.catch_up).max();
            now.since(*time) <= GRACE_PERIOD.max(catch_up.unwrap_or_default())
        };
        // If no time has a true `when`, the latest is still evaluated, so that its skip is logged with that reason.
        let run_index = (due.missed.iter().rposition(|time| can_run(time) && self.check_conditions(*time).is_none()))
            .or(due.missed.back().filter(|latest| can_run(latest)).map(|_| due.missed.len() - 1));
        due.run = run_index
            .and_then(|index| due.missed.remove(index))
            .map(|scheduled_time| DueRun { scheduled_time, is_catch_up: now.since(scheduled_time) > GRACE_PERIOD });
        due
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::test_support::seeded_config;
    use crate::util::time::MINUTE;
    use crate::util::validation::parse;

    proptest! {
        #![proptest_config(seeded_config())]

        #[test]
        fn each_scheduled_time_is_run_or_missed_once_across_clock_jumps(
            cron in prop::sample::select(vec!["*/20 * * * *", "30 2 * * *", "0,30 1-3 * * *", "15 * * * 0"]),
            zone in prop::sample::select(vec!["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"]),
            start_date in prop::sample::select(vec!["2027-03-26", "2027-04-02", "2027-10-29"]),
            jumps in prop::collection::vec(1..2000u32, 1..12),
        ) {
            let trigger = json!({"source": "cron", "cron": cron, "timezone": zone, "catch_up": "1h"});
            let rule: Rule = parse(json!({"triggers": [trigger], "action": {"kind": "workflow"}})).unwrap();
            let schedule = RuleSchedule::from_rule(&rule);
            let start: Time = format!("{start_date}T00:00:00Z").parse().unwrap();
            let mut now = start;
            let mut next = schedule.find_next_time(start).unwrap();
            let mut counted = 0;
            for minutes in jumps {
                now = now + MINUTE * minutes;
                let due = schedule.compute_due_times(next, now);
                if let Some(run) = due.run {
                    prop_assert!(now.since(run.scheduled_time) <= 60 * MINUTE);
                    prop_assert_eq!(schedule.list_triggers_at(run.scheduled_time).count(), 1);
                    counted += 1;
                }
                counted += due.missed.len() + due.earlier_missed.map_or(0, |range| range.count as usize);
                next = due.next.unwrap();
                prop_assert_eq!(schedule.find_next_time(now), Some(next));
            }
            prop_assert_eq!(counted, schedule.list_times_after(start).take_while(|time| *time <= now).count());
        }
    }
}
