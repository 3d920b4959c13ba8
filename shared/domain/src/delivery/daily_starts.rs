//! Each ticket's share of the daily cap, and the count of its starts.

use serde::{Deserialize, Serialize};

/// One ticket may use the daily cap divided by this.
const TICKET_SHARE_DIVISOR: u32 = 10;

/// How many starts one ticket's events have caused in a UTC day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DailyStarts {
    day: i64,
    count: u64,
}

impl DailyStarts {
    /// A process that is still in the previous day counts towards the new one, so that it cannot reset the count.
    fn get_count(self, day: i64) -> u64 {
        if (day..=day + 1).contains(&self.day) { self.count } else { 0 }
    }

    pub fn add(&mut self, day: i64, start_count: u64) {
        *self = match self.get_count(day) {
            0 => Self { day, count: start_count },
            count => Self { day: self.day, count: count + start_count },
        };
    }

    /// How many more starts the ticket may cause on `day`.
    pub fn get_remaining(self, day: i64, daily_cap: u32) -> u64 {
        u64::from(get_ticket_cap(daily_cap)).saturating_sub(self.get_count(day))
    }
}

pub(crate) fn get_ticket_cap(daily_cap: u32) -> u32 {
    (daily_cap / TICKET_SHARE_DIVISOR).max(1)
}

/// How many starts one matcher may stage for a ticket before it commits them. Concurrent matchers each take permits
/// from the daily cap before the ticket's count rejects all but one, so this bounds what a flood holds meanwhile.
pub fn get_max_uncommitted_starts(daily_cap: Option<u32>) -> u64 {
    daily_cap.map_or(u64::MAX, |cap| u64::from(get_ticket_cap(cap) / TICKET_SHARE_DIVISOR).max(1))
}
