//! What a job's current attempt has cost so far.
//!
//! A runner reports cumulative totals with each heartbeat, and finally with its result or release. The attempt has one
//! charge, which each report revises, so an estimate from streamed tokens is replaced by the agent's final figure.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fence, Job, JobState};
use crate::Time;
use crate::spend::{Charge, add_costs};

/// The minimum time between two updates of the monthly totals for a running attempt.
const LEDGER_INTERVAL: Duration = Duration::from_secs(60);

/// The call that carried a report. A report never replaces one of a later kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpendSource {
    Heartbeat,
    Release,
    Result,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptSpend {
    epoch: u32,
    source: SpendSource,
    charge: Charge,
    /// The revision of `charge` that was last sent to the ledger, and when.
    posted_revision: Option<u32>,
    posted_at: Time,
}

impl AttemptSpend {
    fn is_superseded_by(&self, reported: &Charge, source: SpendSource) -> bool {
        let count_tokens = |charge: &Charge| (charge.usage.input_tokens, charge.usage.output_tokens);
        let has_grown = reported.cost > self.charge.cost || count_tokens(reported) > count_tokens(&self.charge);
        // Totals only grow while an agent runs, so a heartbeat with lower ones was reordered.
        source > self.source || (self.source == SpendSource::Heartbeat && has_grown)
    }
}

impl Job {
    /// Records the totals that the holder of `fence` reports. Returns the change in the job's cost.
    pub fn record_spend(&mut self, fence: Fence<'_>, mut reported: Charge, source: SpendSource) -> Option<f64> {
        let is_chargeable = matches!(self.state, JobState::Running | JobState::Cancelled | JobState::Lost);
        if self.check_fence(fence).is_err() || !is_chargeable || self.is_approved() {
            return None;
        }
        let previous = self.attempt_spend.as_ref().filter(|spend| spend.epoch == fence.epoch);
        if let Some(previous) = previous {
            if !previous.is_superseded_by(&reported, source) {
                return None;
            }
            reported = previous.charge.revise(reported);
        }
        let previous_cost = previous.and_then(|spend| spend.charge.cost).unwrap_or_default();
        let cost_change = reported.cost.map(|cost| add_costs(cost, -previous_cost));
        self.attempt_spend = Some(AttemptSpend {
            epoch: fence.epoch,
            source,
            charge: reported,
            posted_revision: previous.and_then(|spend| spend.posted_revision),
            posted_at: previous.map(|spend| spend.posted_at).unwrap_or_default(),
        });
        self.cost = Some(add_costs(self.cost.unwrap_or_default(), cost_change?));
        cost_change
    }

    /// The charge to send to the ledger now. While the attempt runs, that is at most one each [`LEDGER_INTERVAL`].
    pub fn take_unposted_charge(&mut self, now: Time) -> Option<Charge> {
        let spend = self.attempt_spend.as_mut()?;
        let is_running = self.state == JobState::Running && spend.source == SpendSource::Heartbeat;
        let is_throttled = is_running && now.abs_diff(spend.posted_at) < LEDGER_INTERVAL;
        if is_throttled || spend.posted_revision == Some(spend.charge.revision) {
            return None;
        }
        spend.posted_revision = Some(spend.charge.revision);
        spend.posted_at = now;
        Some(spend.charge.clone())
    }
}
