//! The disposition of a received event, as `beckon audit` reports it. Each event has exactly one.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::outcome::Outcome;
use super::{Claim, Delivery, DeliveryState};
use crate::util::string_enum::impl_string_enum;
use crate::util::time::HOUR;

/// A queue's depth does not identify its messages. An event older than this is not assumed to be among them.
const MAX_ASSUMED_QUEUE_AGE: Duration = HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryDisposition {
    Started,
    Skipped,
    Unmatched,
    Held,
    Pending,
    Dead,
}

impl_string_enum!(DeliveryDisposition);

impl DeliveryDisposition {
    /// `is_held` is whether an admin can still replay the delivery.
    pub fn from_delivery(delivery: &Delivery, is_held: bool) -> Self {
        match delivery.state {
            DeliveryState::Matched => Self::Started,
            _ if is_held => Self::Held,
            DeliveryState::Skipped => Self::Skipped,
            DeliveryState::Unmatched | DeliveryState::Ignored => Self::Unmatched,
            DeliveryState::Pending => Self::Pending,
            DeliveryState::Unreadable => Self::Dead,
        }
    }
}

/// Whether `claim` records `outcome` for `delivery`. If it does not, a duplicate of the event could start the work
/// again, or already has.
pub fn is_claimed(delivery: &Delivery, outcome: &Outcome, claim: Option<&Claim>) -> bool {
    let Some(claim) = claim else { return false };
    let may_be_incomplete = claim.outcomes.len() >= Claim::MAX_OUTCOMES || claim.extra_page_count > 0;
    may_be_incomplete || claim.list_outcomes(&delivery.id).any(|recorded| recorded == outcome)
}

/// Describes an accepted event of this `age` that has no record. Returns `None` if it is assumed to be one of the
/// `queued_count` messages on the events queue that no other event accounts for.
pub fn describe_missing_event(age: Duration, queued_count: u64) -> Option<String> {
    match queued_count {
        0 => Some("There is no record of it, and it is on no queue.".to_owned()),
        _ if age <= MAX_ASSUMED_QUEUE_AGE => None,
        _ => Some(format!(
            "There is no record of it {} minutes after it was accepted. If the events queue's backlog is that old, \
             audit again once it is empty.",
            age.as_secs() / 60
        )),
    }
}
