//! The result of evaluating a filter or a trigger.

use serde_json::Value;

use crate::providers::TriggerField;

/// Data that an event lacks, and that a lookup at the provider can supply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingData {
    Fields,
    /// The account that the connection's token belongs to.
    Identity,
    /// The ticket that a pull request references.
    LinkedTicket,
    /// Whether the event's actor is a member.
    Membership,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterResult {
    Match,
    Mismatch,
    /// The result depends on data that the event lacks.
    NeedsLookup(MissingData),
    /// The filter could not be evaluated, for this reason.
    Undecided(String),
}

impl From<bool> for FilterResult {
    fn from(is_match: bool) -> Self {
        if is_match { Self::Match } else { Self::Mismatch }
    }
}

impl FilterResult {
    /// The result of requiring both. Of two results of one variant, `self` is kept.
    pub(crate) fn and(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |result| match result {
            Self::Mismatch => 0,
            Self::NeedsLookup(_) => 1,
            Self::Undecided(_) => 2,
            Self::Match => 3,
        })
    }
}

/// The filter that rejected an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub field: TriggerField,
    pub expected: Value,
    pub actual: Value,
}
